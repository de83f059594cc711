// Paged attention and the decode step, each beside what it must give.
#include <algorithm>

#include <oncejit/ops/decode_step.hpp>

#include "reference.hpp"

namespace oncejit::cli::reference {
namespace {

constexpr std::int64_t page_size = 16;

/// The numbers below `count`, each once and far from its neighbours, as a long-lived cache hands out pages.
Values scattered(std::int64_t count) {
  return table_of(count, [&](std::int64_t i) { return static_cast<double>(i * 1'000'003 % count); });
}

template <DType dtype, bool eight_bits>
void paged_attention(Exercise& exercise) {
  const bool cdna = exercise.device.warp_size == 64;
  const DType cache_dtype = !eight_bits ? dtype : cdna ? f8_e4m3fnuz : f8_e4m3;
  const Values lengths = exercise.timed() ? Values{4096} : Values{1, 16, 17, 100, 600};
  const std::int64_t pages_each = (std::llround(lengths.back()) + page_size - 1) / page_size;
  const std::int64_t sequences = exercise.rows_of(pages_each * page_size * kv_heads * head_dim *
                                                  static_cast<std::int64_t>(size_of(cache_dtype)));
  const Operand& q = exercise.input(dtype, {sequences, heads, head_dim}, 4);
  const Operand& k = exercise.input(cache_dtype, {sequences * pages_each, page_size, kv_heads, head_dim});
  const Operand& v = exercise.input(cache_dtype, {sequences * pages_each, page_size, kv_heads, head_dim});
  const Operand& table = exercise.input(i32, {sequences, pages_each}, scattered(sequences * pages_each));
  const Operand& out = exercise.output(dtype, {sequences, heads, head_dim});
  ops::PagedAttentionArguments arguments{.q = q,
                                         .cache = {k, v},
                                         .block_table = table,
                                         .seq_lens = exercise.input(i32, {sequences}, lengths),
                                         .out = out};
  arguments.workspace = exercise.workspace(ops::PagedAttention::workspace_size(arguments));
  const ops::PagedAttention operation(exercise.engine);
  exercise.run([&] { operation.forward(arguments); });

  const auto attended = [&](std::int64_t row) {
    const std::int64_t sequence = row / heads;
    const auto cache_row = [&](std::int64_t token) {
      const auto page = std::llround(table.pattern[(sequence * pages_each) + (token / page_size)]);
      return (((page * page_size) + (token % page_size)) * kv_heads) + (row % heads / (heads / kv_heads));
    };
    const Values query = q.row(row);
    const Values logits = table_of(std::llround(lengths[sequence]), [&](std::int64_t token) {
      return dot(query, k.row(cache_row(token))) / std::sqrt(head_dim);
    });
    const double total = log_sum_exp(logits);
    Values sums(head_dim);
    for (std::int64_t token = 0; token < std::ssize(logits); ++token) {
      const double weight = std::exp(logits[token] - total);
      std::ranges::transform(sums, v.row(cache_row(token)), sums.begin(),
                             [&](double sum, double value) { return sum + (weight * value); });
    }
    return sums;
  };
  exercise.expect("out", out, [&] { return table_of(sequences * heads, attended); });
}

/// Each token has a row of the tables and a slot of its own, and the slots fill the cache.
void decode_step(Exercise& exercise) {
  const std::int64_t pages = exercise.rows_of(2 * model_width * page_size);
  const std::int64_t tokens = pages * page_size;
  const Operand& q = exercise.input(bf16, {tokens, heads, head_dim});
  const Operand& k = exercise.input(bf16, {tokens, kv_heads, head_dim});
  const Operand& v = exercise.input(bf16, {tokens, kv_heads, head_dim});
  const Operand& q_weight = exercise.input(bf16, {head_dim});
  const Operand& k_weight = exercise.input(bf16, {head_dim});
  const Operand& cos = exercise.input(bf16, {tokens, head_dim / 2});
  const Operand& sin = exercise.input(bf16, {tokens, head_dim / 2});
  const Operand& places = exercise.input(i64, {tokens}, scattered(tokens));
  const Operand& q_out = exercise.output(bf16, {tokens, heads, head_dim});
  const Operand& keys = exercise.output(bf16, {pages, page_size, kv_heads, head_dim});
  const Operand& values = exercise.output(bf16, {pages, page_size, kv_heads, head_dim});
  const ops::DecodeStep operation(exercise.engine);
  exercise.run([&] {
    operation.forward({.q = q,
                       .k = k,
                       .v = v,
                       .q_weight = q_weight,
                       .k_weight = k_weight,
                       .cos = cos,
                       .sin = sin,
                       .positions = places,
                       .slots = places,
                       .cache = {keys, values},
                       .q_out = q_out,
                       .eps = eps,
                       .rounding = ops::Rounding::fp32,
                       .rotary_dim = head_dim});
  });

  const auto prepared = [&](const Operand& in, const Operand& weight, std::int64_t row) {
    const auto position = std::llround(places.pattern[row / in.tensor.shape[1]]);
    return rotated(normalized(in.row(row), weight.values()), cos.row(position), sin.row(position));
  };
  const auto in_cache = [&](const auto& head_of) {
    return table_of(tokens * kv_heads, [&](std::int64_t row) {
      const std::int64_t slot = row / kv_heads;
      const auto token =
          std::ranges::find(places.pattern, static_cast<double>(slot)) - places.pattern.begin();
      return head_of((token * kv_heads) + (row % kv_heads));
    });
  };
  exercise.expect("q", q_out, [&] {
    return table_of(tokens * heads, [&](std::int64_t row) { return prepared(q, q_weight, row); });
  });
  exercise.expect("the keys", keys,
                  [&] { return in_cache([&](std::int64_t row) { return prepared(k, k_weight, row); }); });
  exercise.expect("the values", values,
                  [&] { return in_cache([&](std::int64_t row) { return v.row(row); }); });
}

}  // namespace

std::vector<Operation> serving_operations() {
  return {{"paged_attention", paged_attention<bf16, false>},
          {"paged_attention (f16, fp8 cache)", paged_attention<f16, true>},
          {"decode_step", decode_step}};
}

}  // namespace oncejit::cli::reference
