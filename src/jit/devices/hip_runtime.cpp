// Decides which AMD GPU a piece of work belongs to.
#include <algorithm>

#include "base/text.hpp"
#include "jit/devices/hip_context.hpp"

namespace oncejit::jit {
namespace {

DeviceInfo describe_gpu(const HipDriver& driver, int index) {
  HipApi::Properties properties{};
  driver.check(driver.hipGetDevicePropertiesR0600(&properties, index), "read a GPU's properties");
  const std::string_view architecture = properties.architecture.data();
  const Target target(architecture);
  return {
      .index = index,
      .name = properties.name.data(),
      .target = target,
      .warp_size = properties.warp_size,
      .multiprocessors = properties.multiprocessors,
      .max_shared_bytes = properties.shared_bytes_per_block,
      .features = std::string(architecture.substr(std::min(target.name().size() + 1, architecture.size())))};
}

class HipRuntime final : public Runtime {
 public:
  explicit HipRuntime(const HipDriver& driver) : driver_(driver) {
    const InsideHip inside;
    int count = 0;
    driver.check(driver.hipGetDeviceCount(&count), "count the GPUs");
    for (int index = 0; index < count; ++index) gpus_.emplace_back(driver, describe_gpu(driver, index));
  }

  std::vector<DeviceInfo> devices() override {
    std::vector<DeviceInfo> all;
    all.reserve(gpus_.size());
    for (const auto& gpu : gpus_) all.push_back(gpu.info());
    return all;
  }

  Context& context(int device, Stream stream) override {
    // The default streams belong to whichever device is current.
    const bool own_device = reinterpret_cast<std::uintptr_t>(stream) > HipApi::per_thread_stream;
    int found = device;
    if (own_device || device == Device::current) {
      const InsideHip inside;
      driver_.check(own_device ? driver_.hipStreamGetDevice(static_cast<HipApi::Queue>(stream), &found)
                               : driver_.hipGetDevice(&found),
                    "find the stream's device");
    }
    if (device != Device::current && device != found) {
      base::fail(Errc::invalid_argument,
                 "the stream belongs to device {}, but the work is for device {}; use that device's stream",
                 found, device);
    }
    if (found < 0 || static_cast<std::size_t>(found) >= gpus_.size())
      base::fail(Errc::invalid_argument, "there is no device {}; this process sees {}", found, gpus_.size());
    return gpus_[found];
  }

 private:
  const HipDriver& driver_;
  std::deque<HipContext> gpus_;
};

}  // namespace

Runtime& hip_runtime() {
  static auto* const runtime = new HipRuntime(hip_driver());
  return *runtime;
}

}  // namespace oncejit::jit
