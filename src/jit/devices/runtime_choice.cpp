#include "jit/devices/runtime_choice.hpp"

#include "base/fork.hpp"
#include "base/library.hpp"
#include "base/text.hpp"
#include "observe/live_counters.hpp"

namespace oncejit {
namespace jit {
namespace {

Runtime& runtime_of(Platform platform, int warp_size) {
  const base::NoFork no_fork;
  if (platform == Platform::host) return emulator_runtime(warp_size);
  return platform == Platform::hip ? hip_runtime() : cuda_runtime();
}

/// Many a machine has an AMD GPU in its processor beside NVIDIA's card, so AMD comes first only in a program
/// that uses HIP and not CUDA.
Runtime& runtime_of_this_machine() {
  const bool amd_first = base::loaded_library("libamdhip64") && !base::loaded_library("libcuda.so");
  std::vector<std::string> reasons;
  for (const bool amd : {amd_first, !amd_first}) {
    try {
      return runtime_of(amd ? Platform::hip : Platform::cuda, 0);
    } catch (const Error& error) {
      if (error.code() != Errc::unavailable) throw;
      reasons.emplace_back(error.what());
    }
  }
  throw Error(Errc::unavailable, base::join(reasons, ". And "));
}

}  // namespace

std::vector<DeviceInfo> RuntimeChoice::devices() try {
  return open(std::nullopt).devices();
} catch (const Error& error) {
  if (error.code() != Errc::unavailable) throw;
  return {};
}

Runtime& RuntimeChoice::open(std::optional<Platform> platform) {
  if (platform == Platform::host && !emulated()) {
    throw Error(Errc::invalid_argument,
                "the data is on the CPU, and kernels run on the GPU; move it there, or set "
                "ONCEJIT_EMULATE=32 to test without one");
  }
  if (platform && platform != Platform::host && emulated()) {
    throw Error(Errc::invalid_argument,
                "the data is on a GPU, and this engine runs on the emulator; unset ONCEJIT_EMULATE, or move "
                "it to the CPU");
  }
  const std::optional<Platform> chosen = emulated() ? Platform::host : platform;
  Runtime& runtime = chosen ? runtime_of(*chosen, emulated_warp_size_) : runtime_of_this_machine();
  // The first choice stands, also where another thread has loaded a vendor's library since.
  Runtime* earlier = nullptr;
  return slot(platform).compare_exchange_strong(earlier, &runtime) ? runtime : *earlier;
}

std::chrono::nanoseconds Context::time(Stream stream, const std::function<void()>& work) {
  synchronize(stream);
  const observe::Stopwatch working;
  work();
  synchronize(stream);
  return working.elapsed();
}

}  // namespace jit

std::chrono::nanoseconds time_on(const DeviceInfo& device, Stream stream, const std::function<void()>& work) {
  return jit::runtime_of(device.target.platform(), device.warp_size)
      .context(device.index, stream)
      .time(stream, work);
}

}  // namespace oncejit
