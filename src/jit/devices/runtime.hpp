#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <oncejit/binary.hpp>
#include <oncejit/device.hpp>

#include "base/background.hpp"

namespace oncejit::jit {

/// The driver or the compiler has been shut down, because another thread is ending the process.
struct DriverShutDown : base::Cancelled {
  using Cancelled::Cancelled;
};

/// An entry point that is loaded in one context. It stays loaded until the process ends.
class Function {
 public:
  Function() = default;
  virtual ~Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  /// `parameters` points at each argument, in the parameter's own type but not always with its alignment.
  /// The grid is not empty, and its sizes and the block's are within CUDA's limits. Throws `Errc::device`.
  virtual void launch(const Launch& launch, void** parameters) = 0;
};

/// A place where modules are loaded and memory lives: a CUDA context, a HIP device, the emulator.
class Context {
 public:
  explicit Context(DeviceInfo info) : info_(std::move(info)) {}
  virtual ~Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }

  /// One function for each of the binary's entry points, in their order.
  virtual std::vector<std::unique_ptr<Function>> load(const Binary& binary) = 0;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;
  /// Both wait for the context's earlier work, and for the copy.
  virtual void write(void* memory, std::span<const std::byte> bytes) = 0;
  virtual void read(const void* memory, std::span<std::byte> bytes) = 0;
  virtual void synchronize(Stream stream) = 0;
  /// As `time_on`. By default it reads the host's clock between two waits.
  virtual std::chrono::nanoseconds time(Stream stream, const std::function<void()>& work);

 private:
  DeviceInfo info_;
};

/// A vendor's driver, or the emulator. There is one of each in a process; it and its contexts are never
/// destroyed, so a context's address names it for good.
class Runtime {
 public:
  Runtime() = default;
  virtual ~Runtime() = default;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  /// Makes no context.
  virtual std::vector<DeviceInfo> devices() = 0;

  /// The context for work on this device (or `Device::current`) and stream. Every launch calls it, so for a
  /// context that it has seen before it takes no lock and allocates nothing.
  virtual Context& context(int device, Stream stream) = 0;
};

/// The first two throw `Errc::unavailable` where there is no driver or no GPU.
Runtime& cuda_runtime();
Runtime& hip_runtime();
Runtime& emulator_runtime(int warp_size);

}  // namespace oncejit::jit
