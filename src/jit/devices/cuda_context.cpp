#include "jit/devices/cuda_context.hpp"

#include <array>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

constexpr std::size_t shared_bytes_without_opt_in = std::size_t{48} * 1024;

CUdeviceptr device_pointer(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

class CudaFunction final : public Function {
 public:
  CudaFunction(const CudaDriver& driver, CUcontext context, CUmodule module, const EntryPoint& entry,
               const DeviceInfo& device)
      : driver_(driver),
        context_(context),
        name_(entry.name),
        since_sm_90_(std::stoi(device.target.name().substr(3)) >= 90) {
    int version = 0;
    driver.check(driver.cuDriverGetVersion(&version), "read the driver's version");
    can_overlap_ = since_sm_90_ && version >= 12030;  // an older driver's graphs have no edge for it
    driver.check(driver.cuModuleGetFunction(&function_, module, entry.symbol.c_str()),
                 "find the kernel " + name_);
    int static_bytes = 0;
    driver.check(driver.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_),
                 "read a kernel's attributes");
    // The attribute is only a limit, so raising it as far as it goes costs a launch that needs less nothing.
    most_dynamic_bytes_ = device.max_shared_bytes - static_cast<std::size_t>(static_bytes);
    if (device.max_shared_bytes > shared_bytes_without_opt_in) {
      driver.check(driver.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             static_cast<int>(most_dynamic_bytes_)),
                   "raise a kernel's shared memory limit");
    }
  }

  void launch(const Launch& launch, void** parameters) override {
    if (launch.shared_bytes > most_dynamic_bytes_) {
      base::fail(Errc::device,
                 "{}: asks for {} bytes of dynamic shared memory, but this device has {} for it", name_,
                 launch.shared_bytes, most_dynamic_bytes_);
    }
    std::array<CUlaunchAttribute, 3> attributes;  // NOLINT(*-member-init): set as they are counted
    CUlaunchConfig config{narrow(launch.grid.x),
                          narrow(launch.grid.y),
                          narrow(launch.grid.z),
                          narrow(launch.block.x),
                          narrow(launch.block.y),
                          narrow(launch.block.z),
                          static_cast<unsigned>(launch.shared_bytes),
                          static_cast<CUstream>(launch.stream),
                          attributes.data(),
                          0};
    const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
      return (attributes[config.numAttrs++] = {.id = id}).value;
    };
    if (launch.cluster != Dim3()) {
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
          narrow(launch.cluster.x), narrow(launch.cluster.y), narrow(launch.cluster.z)};
    }
    if (launch.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    if (launch.overlap && can_overlap_) {
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
    }

    const CurrentContext current(driver_, context_);
    const CUresult result =
        config.numAttrs > 0
            ? driver_.cuLaunchKernelEx(&config, function_, parameters, nullptr)
            : driver_.cuLaunchKernel(function_, config.gridDimX, config.gridDimY, config.gridDimZ,
                                     config.blockDimX, config.blockDimY, config.blockDimZ,
                                     config.sharedMemBytes, config.hStream, parameters, nullptr);
    if (result != CUDA_SUCCESS) driver_.fail(result, "launch " + name_, advice_for(result, launch));
  }

 private:
  static unsigned narrow(std::int64_t size) { return static_cast<unsigned>(size); }

  [[nodiscard]] std::string advice_for(CUresult result, const Launch& launch) const {
    int most_threads = 0;
    driver_.cuFuncGetAttribute(&most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function_);
    const auto threads = launch.block.x * launch.block.y * launch.block.z;
    if (most_threads > 0 && threads > most_threads)
      return base::format("the block has {} threads, but the kernel allows {}", threads, most_threads);
    if (launch.cluster != Dim3() && !since_sm_90_) return "a cluster needs sm_90 or later";
    if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE)
      return "each side of a cluster must divide the grid's, and it may hold 8 blocks";
    return {};
  }

  const CudaDriver& driver_;
  CUcontext context_;
  CUfunction function_ = nullptr;
  std::string name_;
  std::size_t most_dynamic_bytes_ = 0;
  bool can_overlap_ = false;
  bool since_sm_90_;
};

/// Allocating and freeing, also within a module's load, would otherwise spoil a capture that is under way on
/// any thread.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const CudaDriver& driver) : driver_(driver) {
    driver.cuThreadExchangeStreamCaptureMode(&mode_);
  }
  ~RelaxedCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const CudaDriver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace

std::vector<std::unique_ptr<Function>> CudaContext::load(const Binary& binary) {
  const CurrentContext current(driver_, handle_);
  const RelaxedCapture relaxed(driver_);
  CUmodule module = nullptr;
  if (const CUresult result = driver_.cuModuleLoadData(&module, binary.code.data()); result != CUDA_SUCCESS) {
    int version = 0;
    driver_.cuDriverGetVersion(&version);
    const bool unreadable = result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU;
    driver_.fail(result, "load " + binary.record.name,
                 unreadable
                     ? base::format("{} made it, and the driver is for CUDA {}.{}; use an NVRTC whose major "
                                    "version is no higher",
                                    binary.record.compiler, version / 1000, version % 1000 / 10)
                     : "");
  }
  std::vector<std::unique_ptr<Function>> functions;
  functions.reserve(binary.entry_points.size());
  for (const auto& entry : binary.entry_points) {
    functions.push_back(std::make_unique<CudaFunction>(driver_, handle_, module, entry, info()));
  }
  return functions;
}

bool CudaContext::has_ended() const {
  unsigned long long id = id_;
  return driver_.cuCtxGetId(handle_, &id) == CUDA_ERROR_CONTEXT_IS_DESTROYED || id != id_;
}

CurrentContext CudaContext::enter_for_copy() const {
  if (has_ended()) {
    throw Error(Errc::device,
                "the buffer's memory is gone, because its device was reset or its context destroyed; "
                "allocate it again");
  }
  return {driver_, handle_};
}

void* CudaContext::allocate(std::size_t bytes) {
  const CurrentContext current(driver_, handle_);
  const RelaxedCapture relaxed(driver_);
  CUdeviceptr memory = 0;
  driver_.check(driver_.cuMemAlloc(&memory, bytes), base::format("allocate {} bytes", bytes));
  return reinterpret_cast<void*>(memory);  // NOLINT(*-int-to-ptr)
}

void CudaContext::release(void* memory) noexcept {
  if (has_ended() || driver_.cuCtxPushCurrent(handle_) != CUDA_SUCCESS) return;
  const RelaxedCapture relaxed(driver_);
  driver_.cuMemFree(device_pointer(memory));
  CUcontext popped = nullptr;
  driver_.cuCtxPopCurrent(&popped);
}

void CudaContext::write(void* memory, std::span<const std::byte> bytes) {
  const CurrentContext current = enter_for_copy();
  driver_.check(driver_.cuCtxSynchronize(), "finish the device's work");
  driver_.check(driver_.cuMemcpyHtoD(device_pointer(memory), bytes.data(), bytes.size()),
                "copy to the device");
  // A copy from pageable memory returns once it is staged, and other streams do not wait for the rest.
  driver_.check(driver_.cuCtxSynchronize(), "copy to the device");
}

void CudaContext::read(const void* memory, std::span<std::byte> bytes) {
  const CurrentContext current = enter_for_copy();
  driver_.check(driver_.cuCtxSynchronize(), "finish the device's work");
  driver_.check(driver_.cuMemcpyDtoH(bytes.data(), device_pointer(memory), bytes.size()),
                "copy from the device");
}

void CudaContext::synchronize(Stream stream) {
  const CurrentContext current(driver_, handle_);
  driver_.check(driver_.cuStreamSynchronize(static_cast<CUstream>(stream)), "finish the stream's work");
}

}  // namespace oncejit::jit
