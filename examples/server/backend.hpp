// What the model needs of a device beyond oncejit: matrix products, copies on the stream, and replay.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include <oncejit/oncejit.hpp>
#include <oncejit/ops/tensor.hpp>

namespace server {

using oncejit::ops::Tensor;

class Backend {
 public:
  using Work = std::function<void()>;

  virtual ~Backend() = default;

  /// All work goes on this one stream.
  [[nodiscard]] virtual oncejit::Stream stream() const = 0;

  /// Queues `out = x @ weight^T`, summed in float. All three are dense matrices, and `out` may be f32.
  virtual void multiply(const Tensor& x, const Tensor& weight, const Tensor& out) = 0;

  /// Queues a copy. `from` must stay as it is until the next `download`.
  virtual void upload(void* to, std::span<const std::byte> from) = 0;
  /// Waits for the stream's work, and for the copy.
  virtual void download(std::span<std::byte> to, const void* from) = 0;

  /// Gives the quickest way to queue the same work again, on the same memory. It may run `work`.
  virtual Work record(Work work) = 0;
};

/// For the emulator.
std::unique_ptr<Backend> make_host_backend();
/// For the first NVIDIA GPU, with cuBLAS and CUDA graphs.
std::unique_ptr<Backend> make_cuda_backend(oncejit::Engine& engine);

}  // namespace server
