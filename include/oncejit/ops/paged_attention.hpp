#pragma once

#include <cstdint>
#include <optional>

#include <oncejit/engine.hpp>
#include <oncejit/ops/tensor.hpp>

namespace oncejit::ops {

/// The keys and values of one layer, for all sequences.
struct PagedCache {
  /// `[pages, page_size, kv_heads, head_dim]` with any strides, so that either layout is a view. Both have
  /// one dtype: q's, or an 8-bit float.
  Tensor k;
  Tensor v;
  /// Optional: f32, with one value or one for each of `kv_heads`. A stored value times its scale is the real
  /// one.
  Tensor k_scale;
  Tensor v_scale;
};

struct PagedAttentionArguments {
  /// `[tokens, heads, head_dim]`, of f16 or bf16. `heads` is a multiple of `kv_heads`, and head_dim at most
  /// 256.
  Tensor q;
  /// It already holds the keys and values of q's own tokens.
  PagedCache cache;
  /// `[sequences, width]` of i32 or i64: the pages of each sequence in order. Cells past its length are not
  /// read.
  Tensor block_table;
  /// `[sequences]` of i32 or i64: the tokens in the cache, q's own included. Length 0 gives zeros. A length
  /// past the table's width, or a page outside the cache, stops the kernel, and the stream reports a failure.
  Tensor seq_lens;
  /// Optional: `[sequences + 1]` of i32 or i64, rising from 0. Sequence i's queries are tokens
  /// `query_offsets[i]` to `query_offsets[i + 1]` of q. They are its last, and none sees a later one. Tokens
  /// of q past the last offset are padding, and get zeros. Without this, each sequence has one query.
  Tensor query_offsets;
  /// Optional: `[heads]` of f16, bf16 or f32. A logit for each head that takes weight but has no value.
  Tensor sinks;
  /// Like q, or q itself.
  Tensor out;
  /// Optional: `[tokens, heads]` of f32. The natural logarithm of each softmax's denominator, sink included.
  Tensor log_sum_exp;
  /// Dense f32, with at least `PagedAttention::workspace_size` elements. Its content does not matter.
  Tensor workspace;
  /// Multiplies q·k. By default, 1 / sqrt(head_dim).
  std::optional<float> scale;
  /// A query sees this many tokens, its own among them.
  std::optional<std::int64_t> window;
  /// A logit x becomes `softcap * tanh(x / softcap)`.
  std::optional<float> softcap;
  Stream stream = nullptr;
};

/// Attention of each sequence's newest tokens over its pages. The host reads no length: the work is shared
/// out on the device, so one captured graph serves every length that fits the table. A token's result does
/// not depend on the other sequences. It compiles once for each dtype, cache dtype and class of head_dim (up
/// to 64, 128 or 256).
class ONCEJIT_API PagedAttention {
 public:
  explicit PagedAttention(Engine& engine) : PagedAttention(engine.builtin("paged_attention")) {}
  explicit PagedAttention(Template paged_attention) : template_(paged_attention) {}

  void forward(const PagedAttentionArguments& arguments) const;
  /// Reads only the shapes of q, the cache and the table, and whether there are query offsets. It never falls
  /// as one of them grows.
  [[nodiscard]] static std::int64_t workspace_size(const PagedAttentionArguments& arguments);

  [[nodiscard]] Kernel kernel(DType dtype, DType cache_dtype, std::int64_t head_dim) const;

 private:
  Template template_;
};

}  // namespace oncejit::ops
