#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "jit/devices/runtime.hpp"

namespace oncejit::jit {

/// Decides which runtime an engine's work goes to, and opens it on first need.
class RuntimeChoice {
 public:
  /// `emulated_warp_size` is 0 for an engine that runs on GPUs.
  explicit RuntimeChoice(int emulated_warp_size) : emulated_warp_size_(emulated_warp_size) {}

  /// Every launch calls it. Throws `Errc::unavailable` where there is no driver or no GPU.
  Context& context(const Device& device, Stream stream) {
    Runtime* runtime = slot(device.platform).load(std::memory_order_acquire);
    return (runtime != nullptr ? *runtime : open(device.platform)).context(device.index, stream);
  }

  /// Those that work goes to when no platform is named. None where there is no driver or no GPU.
  std::vector<DeviceInfo> devices();

  [[nodiscard]] bool emulated() const { return emulated_warp_size_ != 0; }

 private:
  std::atomic<Runtime*>& slot(std::optional<Platform> platform) {
    return platform ? named_[static_cast<std::size_t>(*platform)] : unnamed_;
  }
  Runtime& open(std::optional<Platform> platform);

  int emulated_warp_size_;
  std::atomic<Runtime*> unnamed_{nullptr};
  std::array<std::atomic<Runtime*>, 3> named_{};  // by `Platform`
};

}  // namespace oncejit::jit
