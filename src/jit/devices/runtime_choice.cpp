#include "jit/devices/runtime_choice.hpp"

#include "base/fork.hpp"

namespace oncejit::jit {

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
  if (platform == Platform::hip)
    throw Error(Errc::unavailable, "this release compiles for AMD GPUs but does not launch on them");
  const base::NoFork no_fork;
  Runtime& runtime = emulated() ? emulator_runtime(emulated_warp_size_) : cuda_runtime();
  slot(platform).store(&runtime, std::memory_order_release);
  return runtime;
}

}  // namespace oncejit::jit
