// Decides which CUDA context a piece of work belongs to.
#include <array>
#include <atomic>
#include <deque>

#include "base/append_only_map.hpp"
#include "base/fork.hpp"
#include "base/text.hpp"
#include "jit/devices/cuda_context.hpp"

namespace oncejit::jit {
namespace {

class CudaRuntime final : public Runtime {
 public:
  explicit CudaRuntime(const CudaDriver& driver) : driver_(driver) {
    int count = 0;
    driver.check(driver.cuDeviceGetCount(&count), "count the GPUs");
    if (count == 0)
      throw Error(Errc::unavailable,
                  "the CUDA driver finds no GPU; to test without one, set ONCEJIT_EMULATE=32");
    for (int index = 0; index < count; ++index) {
      driver.check(driver.cuDeviceGet(&gpus_.emplace_back().handle, index), "open a GPU");
    }
  }

  std::vector<DeviceInfo> devices() override {
    std::vector<DeviceInfo> all;
    all.reserve(gpus_.size());
    for (std::size_t index = 0; index < gpus_.size(); ++index) all.push_back(describe(index));
    return all;
  }

  Context& context(int device, Stream stream) override {
    auto* const queue = static_cast<CUstream>(stream);
    // The default streams belong to whichever context is current.
    const bool own_context = queue != nullptr && queue != CU_STREAM_LEGACY && queue != CU_STREAM_PER_THREAD;
    CUcontext handle = nullptr;
    driver_.check(own_context ? driver_.cuStreamGetCtx(queue, &handle) : driver_.cuCtxGetCurrent(&handle),
                  "find the stream's context");
    if (handle == nullptr) return primary_context(device == Device::current ? 0 : device);

    Context* found = live_context(handle);
    if (found == nullptr) return device == Device::current ? revived(handle) : primary_context(device);
    if (device == Device::current || device == found->info().index) return *found;
    if (own_context) {
      base::fail(Errc::invalid_argument,
                 "the stream belongs to device {}, but the work is for device {}; use that device's stream",
                 found->info().index, device);
    }
    return primary_context(device);
  }

 private:
  struct Gpu {
    CUdevice handle = 0;
    std::atomic<CUcontext> primary{nullptr};
  };

  /// Null for a context that has been destroyed or reset.
  Context* live_context(CUcontext handle) {
    unsigned long long id = 0;
    const CUresult result = driver_.cuCtxGetId(handle, &id);
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) return nullptr;
    driver_.check(result, "identify the context");
    if (auto* known = by_id_.find(id)) return known;

    const std::scoped_lock lock(mutex_);
    if (auto* known = by_id_.find(id)) return known;
    const CurrentContext current(driver_, handle);
    CUdevice device = 0;
    driver_.check(driver_.cuCtxGetDevice(&device), "find the context's device");
    std::size_t index = 0;
    while (gpus_.at(index).handle != device) ++index;
    by_id_.insert(id, contexts_.emplace_back(driver_, handle, id, describe(index)));
    return &contexts_.back();
  }

  /// The context that the CUDA runtime, and so PyTorch, uses. It is retained and never released.
  Context& primary_context(int device) {
    if (device < 0 || static_cast<std::size_t>(device) >= gpus_.size()) {
      base::fail(Errc::invalid_argument, "there is no device {}; this process sees {}", device, gpus_.size());
    }
    Gpu& gpu = gpus_[static_cast<std::size_t>(device)];
    CUcontext handle = gpu.primary.load(std::memory_order_acquire);
    if (auto* known = handle != nullptr ? live_context(handle) : nullptr) return *known;

    driver_.check(driver_.cuDevicePrimaryCtxRetain(&handle, gpu.handle), "make the device's context");
    gpu.primary.store(handle, std::memory_order_release);
    auto* made = live_context(handle);
    if (made == nullptr) driver_.fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "make the device's context");
    return *made;
  }

  /// After a device reset, the dead primary context is still the thread's current one. The driver has no call
  /// that says whether a handle is a primary context, short of retaining that.
  Context& revived(CUcontext handle) {
    std::optional<int> device;
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& known : contexts_) {
        if (known.handle() == handle) device = known.info().index;
      }
    }
    if (device) {
      Context& primary = primary_context(*device);
      if (gpus_[static_cast<std::size_t>(*device)].primary == handle) return primary;
    }
    driver_.fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "use the current context",
                 "make a live one current, or name a device");
  }

  [[nodiscard]] DeviceInfo describe(std::size_t index) const {
    const CUdevice device = gpus_[index].handle;
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      driver_.check(driver_.cuDeviceGetAttribute(&value, which, device), "read a GPU's properties");
      return value;
    };
    std::array<char, 256> name{};
    driver_.check(driver_.cuDeviceGetName(name.data(), name.size() - 1, device), "read a GPU's name");
    return {.index = static_cast<int>(index),
            .name = name.data(),
            .target = Target(base::format("sm_{}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))),
            .warp_size = attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE),
            .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            .max_shared_bytes =
                static_cast<std::size_t>(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))};
  }

  const CudaDriver& driver_;
  std::deque<Gpu> gpus_;
  base::AppendOnlyMap<CudaContext> by_id_;
  base::Mutex mutex_;  // guards `contexts_`, and writes to `by_id_`
  std::deque<CudaContext> contexts_;
};

}  // namespace

Runtime& cuda_runtime() {
  static auto* const runtime = new CudaRuntime(cuda_driver());
  return *runtime;
}

}  // namespace oncejit::jit
