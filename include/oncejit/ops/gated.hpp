#pragma once

#include <cstdint>

#include <oncejit/engine.hpp>
#include <oncejit/ops/tensor.hpp>

namespace oncejit::ops {

enum class Activation : std::uint8_t { silu, gelu_tanh, gelu_erf };

/// All tensors have one shape and one dtype, f16, bf16 or f32, and any strides. So gate and up may be the
/// halves, or the even and odd columns, of one tensor.
struct GatedArguments {
  Tensor gate;
  Tensor up;
  Tensor out;
  Activation activation = Activation::silu;
  Stream stream = nullptr;
};

struct GatedGradients {
  Tensor gate;
  Tensor up;
  Tensor out_gradient;
  Tensor gate_gradient;
  Tensor up_gradient;
  Activation activation = Activation::silu;
  Stream stream = nullptr;
};

/// `activation(gate) * up`: SwiGLU with `silu`, GeGLU with either GELU. It compiles once for each dtype and
/// activation.
class ONCEJIT_API Gated {
 public:
  explicit Gated(Engine& engine) : Gated(engine.builtin("gated")) {}
  explicit Gated(Template gated) : template_(gated) {}

  void forward(const GatedArguments& arguments) const;
  void backward(const GatedGradients& arguments) const;

  [[nodiscard]] Kernel kernel(DType dtype, Activation activation) const;

 private:
  Template template_;
};

}  // namespace oncejit::ops
