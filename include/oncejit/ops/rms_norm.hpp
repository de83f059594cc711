#pragma once

#include <cstdint>

#include <oncejit/engine.hpp>
#include <oncejit/ops/tensor.hpp>

namespace oncejit::ops {

/// With n the normalized row in float, and round() to x's dtype:
enum class Rounding : std::uint8_t {
  llama,  // round(round(n) * weight)
  fp32,   // round(n * weight)
  gemma,  // round(n * (1 + weight))
};

struct RmsNormArguments {
  /// `[..., width]` of f16, bf16 or f32, with any strides. The other tensors but the weight are like it.
  Tensor x;
  /// Optional: `[width]`, of any of the three dtypes.
  Tensor weight;
  Tensor out;
  /// Optional, together: `sum` gets `x + residual`, rounded, and that is what is normalized.
  Tensor residual;
  Tensor sum;
  float eps = 1e-6F;
  Rounding rounding = Rounding::llama;
  Stream stream = nullptr;
};

struct RmsNormGradients {
  /// What was normalized: x, or the sum.
  Tensor x;
  Tensor weight;
  Tensor out_gradient;
  /// Optional: the gradient that reaches the sum by its other uses.
  Tensor sum_gradient;
  /// With a residual, this is its gradient too.
  Tensor x_gradient;
  /// Optional, and like the weight. It is summed in float.
  Tensor weight_gradient;
  /// Dense f32, with at least `RmsNorm::workspace_size(x)` elements.
  Tensor workspace;
  float eps = 1e-6F;
  Rounding rounding = Rounding::llama;
  Stream stream = nullptr;
};

/// `x / sqrt(mean(x^2) + eps) * weight` over the last dimension. It compiles once for each pair of dtypes of
/// x and the weight, and never for a width.
class ONCEJIT_API RmsNorm {
 public:
  explicit RmsNorm(Engine& engine) : RmsNorm(engine.builtin("rms_norm")) {}
  explicit RmsNorm(Template rms_norm) : template_(rms_norm) {}

  void forward(const RmsNormArguments& arguments) const;
  void backward(const RmsNormGradients& arguments) const;
  [[nodiscard]] std::int64_t workspace_size(const Tensor& x, Stream stream = nullptr) const;

  [[nodiscard]] Kernel kernel(DType dtype, DType weight_dtype) const;

 private:
  Template template_;
};

}  // namespace oncejit::ops
