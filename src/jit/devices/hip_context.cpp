#include "jit/devices/hip_context.hpp"

#include <limits>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

using Result = HipApi::Result;

/// Null means the same as `hipStreamLegacy`, which ROCm 6.0 and 6.1 lack.
HipApi::Queue queue_of(Stream stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == HipApi::legacy_stream
             ? nullptr
             : static_cast<HipApi::Queue>(stream);
}

bool is_capturing(const HipDriver& driver, Stream stream) {
  if (queue_of(stream) == nullptr) return false;  // it cannot be, and asking would spoil another's capture
  auto status = HipApi::CaptureStatus::none;
  driver.check(driver.hipStreamIsCapturing(queue_of(stream), &status), "read the stream's state");
  return status != HipApi::CaptureStatus::none;
}

class HipFunction final : public Function {
 public:
  HipFunction(const HipDriver& driver, HipApi::Module module, const EntryPoint& entry,
              const DeviceInfo& device)
      : driver_(driver), device_(device.index), name_(entry.name) {
    driver.check(driver.hipModuleGetFunction(&function_, module, entry.symbol.c_str()),
                 "find the kernel " + name_);
    const auto attribute = [&](HipApi::FunctionAttribute which) {
      int value = 0;
      driver.check(driver.hipFuncGetAttribute(&value, which, function_), "read a kernel's attributes");
      return value;
    };
    most_threads_ = attribute(HipApi::FunctionAttribute::most_threads);
    most_dynamic_bytes_ = device.max_shared_bytes - attribute(HipApi::FunctionAttribute::static_shared_bytes);
  }

  /// `overlap` only permits an early start, so nothing is lost where kernels run in turn.
  void launch(const Launch& launch, void** parameters) override {
    check(launch);
    const OnHipDevice on_device(driver_, device_);
    if (launch.cooperative && is_capturing(driver_, launch.stream)) {
      base::fail(Errc::device,
                 "{}: ROCm 6 would run a cooperative launch at once and leave it out of the graph; launch it "
                 "outside the capture",
                 name_);
    }
    const auto call = [&](auto function, auto... extra) {
      return function(function_, narrow(launch.grid.x), narrow(launch.grid.y), narrow(launch.grid.z),
                      narrow(launch.block.x), narrow(launch.block.y), narrow(launch.block.z),
                      static_cast<unsigned>(launch.shared_bytes), queue_of(launch.stream), parameters,
                      extra...);
    };
    const Result result = launch.cooperative ? call(driver_.hipModuleLaunchCooperativeKernel)
                                             : call(driver_.hipModuleLaunchKernel, nullptr);
    if (result != Result::success) driver_.fail(result, "launch " + name_);
  }

 private:
  static unsigned narrow(std::int64_t size) { return static_cast<unsigned>(size); }

  /// HIP checks some of this only when a captured launch is replayed, and does not count static memory.
  void check(const Launch& launch) const {
    const auto& [grid, block] = std::tie(launch.grid, launch.block);
    if (launch.cluster != Dim3())
      base::fail(Errc::device, "{}: AMD GPUs have no clusters of blocks; launch it without one", name_);
    if (launch.shared_bytes > most_dynamic_bytes_) {
      base::fail(Errc::device,
                 "{}: asks for {} bytes of dynamic shared memory, but this device has {} for it", name_,
                 launch.shared_bytes, most_dynamic_bytes_);
    }
    if (const auto threads = block.x * block.y * block.z; threads > most_threads_) {
      base::fail(Errc::device, "{}: the block has {} threads, but the kernel's launch bounds allow {}", name_,
                 threads, most_threads_);
    }
    // CUDA's limits on y and z keep those sides far below this.
    if (grid.x * block.x > std::numeric_limits<std::uint32_t>::max()) {
      base::fail(Errc::device,
                 "{}: the grid is {} blocks of {} threads in x, but an AMD GPU takes fewer than 2^32 threads "
                 "along a side; split the work",
                 name_, grid.x, block.x);
    }
  }

  const HipDriver& driver_;
  int device_;
  HipApi::Entry function_ = nullptr;
  std::string name_;
  int most_threads_ = 0;
  std::size_t most_dynamic_bytes_ = 0;
};

/// Allocating and freeing would otherwise spoil a capture that is under way on any thread.
class RelaxedHipCapture {
 public:
  explicit RelaxedHipCapture(const HipDriver& driver) : driver_(driver) {
    driver.hipThreadExchangeStreamCaptureMode(&mode_);
  }
  ~RelaxedHipCapture() { driver_.hipThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedHipCapture(const RelaxedHipCapture&) = delete;
  RelaxedHipCapture& operator=(const RelaxedHipCapture&) = delete;

 private:
  const HipDriver& driver_;
  HipApi::CaptureMode mode_ = HipApi::CaptureMode::relaxed;
};

using OwnedEvent = std::unique_ptr<OpaqueHipEvent, decltype(HipApi::hipEventDestroy)>;

OwnedEvent new_event(const HipDriver& driver) {
  HipApi::Event event = nullptr;
  driver.check(driver.hipEventCreate(&event), "make an event");
  return {event, driver.hipEventDestroy};
}

}  // namespace

std::vector<std::unique_ptr<Function>> HipContext::load(const Binary& binary) {
  const OnHipDevice on_device = enter();
  const RelaxedHipCapture relaxed(driver_);
  HipApi::Module module = nullptr;
  const Result result = driver_.hipModuleLoadData(&module, images_.emplace_back(binary.code).data());
  if (result != Result::success) {
    images_.pop_back();
    int version = 0;
    driver_.hipRuntimeGetVersion(&version);
    const bool unreadable = result == Result::invalid_image || result == Result::no_binary_for_gpu;
    driver_.fail(result, "load " + binary.record.name,
                 unreadable
                     ? base::format("{} made it, and the runtime is HIP {}.{}; use the HIPRTC of that ROCm",
                                    binary.record.compiler, version / 10'000'000, version / 100'000 % 100)
                     : "");
  }
  std::vector<std::unique_ptr<Function>> functions;
  functions.reserve(binary.entry_points.size());
  for (const auto& entry : binary.entry_points)
    functions.push_back(std::make_unique<HipFunction>(driver_, module, entry, info()));
  return functions;
}

void* HipContext::allocate(std::size_t bytes) {
  const OnHipDevice on_device = enter();
  const RelaxedHipCapture relaxed(driver_);
  void* memory = nullptr;
  driver_.check(driver_.hipMalloc(&memory, bytes), base::format("allocate {} bytes", bytes));
  return memory;
}

void HipContext::release(void* memory) noexcept try {
  const OnHipDevice on_device = enter();
  const RelaxedHipCapture relaxed(driver_);
  driver_.check(driver_.hipFree(memory), "free memory");
} catch (const Error&) {
  return;  // the memory has gone with its device, or goes with the process
}

void HipContext::write(void* memory, std::span<const std::byte> bytes) {
  const OnHipDevice on_device = enter();
  driver_.check(driver_.hipDeviceSynchronize(), "finish the device's work");
  driver_.check(driver_.hipMemcpy(memory, bytes.data(), bytes.size(), HipApi::CopyKind::to_device),
                "copy to the device");
}

void HipContext::read(const void* memory, std::span<std::byte> bytes) {
  const OnHipDevice on_device = enter();
  driver_.check(driver_.hipDeviceSynchronize(), "finish the device's work");
  driver_.check(driver_.hipMemcpy(bytes.data(), memory, bytes.size(), HipApi::CopyKind::from_device),
                "copy from the device");
}

void HipContext::synchronize(Stream stream) {
  const OnHipDevice on_device = enter();
  driver_.check(driver_.hipStreamSynchronize(queue_of(stream)), "finish the stream's work");
}

std::chrono::nanoseconds HipContext::time(Stream stream, const std::function<void()>& work) {
  const OnHipDevice on_device = enter();
  if (is_capturing(driver_, stream))
    throw Error(Errc::invalid_argument,
                "a stream that is being captured runs nothing; time the graph's replay");
  const OwnedEvent start = new_event(driver_);
  const OwnedEvent stop = new_event(driver_);
  driver_.check(driver_.hipEventRecord(start.get(), queue_of(stream)), "record an event");
  work();
  driver_.check(driver_.hipEventRecord(stop.get(), queue_of(stream)), "record an event");
  driver_.check(driver_.hipEventSynchronize(stop.get()), "finish the stream's work");
  float milliseconds = 0;
  driver_.check(driver_.hipEventElapsedTime(&milliseconds, start.get(), stop.get()),
                "read the events' times");
  return std::chrono::round<std::chrono::nanoseconds>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

}  // namespace oncejit::jit
