#pragma once

#include <cstdint>
#include <optional>

#include <oncejit/ops/paged_attention.hpp>
#include <oncejit/ops/rms_norm.hpp>

namespace oncejit::ops {

struct DecodeStepArguments {
  /// `[tokens, heads, head_dim]` and twice `[tokens, kv_heads, head_dim]`, of f16 or bf16, with any strides.
  /// head_dim is even and at most 256.
  Tensor q;
  Tensor k;
  Tensor v;
  /// Optional, each: `[head_dim]` of f16, bf16 or f32. Each head is normalized with it, as by `RmsNorm`.
  Tensor q_weight;
  Tensor k_weight;
  /// `[rows, width]` of f16, bf16 or f32, as for `Rope`.
  Tensor cos;
  Tensor sin;
  /// `[tokens]` of i32 or i64: each token's row of the tables.
  Tensor positions;
  /// `[tokens]` of i32 or i64: `page * page_size + place in the page`. A negative slot is padding, and is not
  /// written. Otherwise, a slot past the cache or a position outside the tables stops the kernel.
  Tensor slots;
  /// Gets k, normalized and rotated, and v. Values too large for an 8-bit float saturate.
  PagedCache cache;
  /// Gets q, normalized and rotated. To work in place, give q itself.
  Tensor q_out;
  float eps = 1e-6F;
  Rounding rounding = Rounding::llama;
  /// As for `Rope`.
  bool interleaved = false;
  std::optional<std::int64_t> rotary_dim;
  Stream stream = nullptr;
};

/// What a layer does between its projections and its attention, in one launch: RMSNorm of q's and k's heads,
/// RoPE, and the append to the paged cache. It compiles once for each dtype and cache dtype.
class ONCEJIT_API DecodeStep {
 public:
  explicit DecodeStep(Engine& engine) : DecodeStep(engine.builtin("decode_step")) {}
  explicit DecodeStep(Template decode_step) : template_(decode_step) {}

  void forward(const DecodeStepArguments& arguments) const;

  [[nodiscard]] Kernel kernel(DType dtype, DType cache_dtype) const;

 private:
  Template template_;
};

}  // namespace oncejit::ops
