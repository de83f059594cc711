#pragma once

#include "jit/devices/cuda_driver.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit::jit {

/// One life of a CUDA context. After a device reset the same handle has a new id, and is a new `CudaContext`.
class CudaContext final : public Context {
 public:
  CudaContext(const CudaDriver& driver, CUcontext handle, unsigned long long id, DeviceInfo info)
      : Context(std::move(info)), driver_(driver), handle_(handle), id_(id) {}

  [[nodiscard]] CUcontext handle() const { return handle_; }

  std::vector<std::unique_ptr<Function>> load(const Binary& binary) override;
  void* allocate(std::size_t bytes) override;
  void release(void* memory) noexcept override;
  void write(void* memory, std::span<const std::byte> bytes) override;
  void read(const void* memory, std::span<std::byte> bytes) override;
  void synchronize(Stream stream) override;

 private:
  /// A reset frees the memory, and a buffer's address may be another allocation's afterwards.
  [[nodiscard]] bool has_ended() const;
  [[nodiscard]] CurrentContext enter_for_copy() const;

  const CudaDriver& driver_;
  CUcontext handle_;
  unsigned long long id_;
};

}  // namespace oncejit::jit
