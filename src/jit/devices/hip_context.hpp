#pragma once

#include <deque>
#include <string>

#include "jit/devices/hip_driver.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit::jit {

/// One AMD GPU. HIP's contexts are only other names for its devices, and a reset leaves modules loaded.
class HipContext final : public Context {
 public:
  HipContext(const HipDriver& driver, DeviceInfo info) : Context(std::move(info)), driver_(driver) {}

  std::vector<std::unique_ptr<Function>> load(const Binary& binary) override;
  void* allocate(std::size_t bytes) override;
  void release(void* memory) noexcept override;
  void write(void* memory, std::span<const std::byte> bytes) override;
  void read(const void* memory, std::span<std::byte> bytes) override;
  void synchronize(Stream stream) override;
  std::chrono::nanoseconds time(Stream stream, const std::function<void()>& work) override;

 private:
  [[nodiscard]] OnHipDevice enter() const { return {driver_, info().index}; }

  const HipDriver& driver_;
  std::deque<std::string> images_;  // HIP points into a module's bytes. Loads take turns, which guards it.
};

}  // namespace oncejit::jit
