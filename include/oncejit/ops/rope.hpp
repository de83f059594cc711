#pragma once

#include <cstdint>
#include <optional>

#include <oncejit/engine.hpp>
#include <oncejit/ops/tensor.hpp>

namespace oncejit::ops {

struct RopeArguments {
  /// `[batch, heads, seq, head_dim]`, of f16, bf16 or f32, with any strides. k may have another head count,
  /// or be left out.
  Tensor q;
  Tensor k;
  /// `[seq, width]`, `[1, seq, width]` or `[batch, seq, width]`; with `positions`, `[rows, width]`. They are
  /// f16, bf16 or f32, whatever q is.
  Tensor cos;
  Tensor sin;
  /// Shaped like q and k. To work in place, give q and k themselves.
  Tensor q_out;
  Tensor k_out;
  /// Optional: each token's row of the tables, as `[seq]`, `[1, seq]` or `[batch, seq]` of i32 or i64. One
  /// outside the tables stops the kernel, and the stream reports a failure.
  Tensor positions;
  /// Pairs are columns (2i, 2i + 1) rather than (i, i + rotary_dim / 2).
  bool interleaved = false;
  /// How many columns of a head rotate; the rest are copied. By default it is the tables' width, and they
  /// hold a value for each column. With twice their width, they hold one for each pair.
  std::optional<std::int64_t> rotary_dim;
  Stream stream = nullptr;
};

/// Values for the template's tunable parameters. Those left unset take the template's defaults.
struct RopeTuning {
  std::optional<int> block_size;
  std::optional<int> heads_per_group;
};

/// Rotary position embedding of q and k, in one launch. It compiles once for each dtype, pairing style and
/// class of head_dim (64, 128, 256, any other), and never for a shape, a stride or a direction.
class ONCEJIT_API Rope {
 public:
  explicit Rope(Engine& engine, RopeTuning tuning = {}) : Rope(engine.builtin("rope"), tuning) {}
  /// `rope` is the built-in template, loaded with options of the caller's.
  explicit Rope(Template rope, RopeTuning tuning = {}) : template_(rope), tuning_(tuning) {}

  void forward(const RopeArguments& arguments) const { run(arguments, false); }
  /// q and k are the gradients of `forward`'s outputs, and the outputs are the gradients of its inputs.
  void backward(const RopeArguments& arguments) const { run(arguments, true); }

  /// The specialization that such tensors take, to prepare or compile it ahead of time.
  [[nodiscard]] Kernel kernel(DType dtype, std::int64_t head_dim, bool interleaved = false) const;

 private:
  void run(const RopeArguments& arguments, bool backward) const;

  Template template_;
  RopeTuning tuning_;
};

}  // namespace oncejit::ops
