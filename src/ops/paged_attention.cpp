#include <cmath>
#include <memory>

#include "attention_arguments.hpp"
#include "ops/indices.hpp"
#include "ops/paged_cache.hpp"
#include "ops/row_layout.hpp"

namespace oncejit::ops {
namespace {

constexpr Checks attention_checks("paged_attention");
constexpr std::int64_t most_tokens = portable::attention_most_tokens - 1;
constexpr std::int64_t sector = portable::attention_sector;

/// Up to this many tokens for all key heads together, whole splits would leave most of a large GPU idle.
constexpr std::int64_t few_tokens = 65536;
/// About what a large GPU holds of the merge's threads.
constexpr std::int64_t merge_threads_wanted = 1 << 17;

/// The room for partial results.
struct Parts {
  explicit Parts(const PagedAttentionArguments& given)
      : longest(std::min(std::min(given.block_table.shape[1], most_tokens) * given.cache.k.shape[1],
                         most_tokens)),
        longest_by_stretch(std::min(
            few_tokens / std::max<std::int64_t>(given.block_table.shape[0] * given.cache.k.shape[2], 1),
            longest)),
        floats((divide_up(given.q.shape[2], sector) + 1) * sector),
        per_head(count(given, longest_by_stretch)) {
    // As if every batch were small, so that the workspace for the largest call serves the others.
    const std::int64_t size = given.block_table.shape[0] * given.q.shape[1] * count(given, longest) * floats;
    workspace_size = size > 0 ? size + sector - 1 : 0;  // with room to start on a sector
  }

  std::int64_t longest;
  std::int64_t longest_by_stretch;
  std::int64_t floats;
  std::int64_t per_head;
  std::int64_t workspace_size;

 private:
  [[nodiscard]] std::int64_t count(const PagedAttentionArguments& given, std::int64_t by_stretch) const {
    constexpr std::int64_t warps = portable::attention_warps;
    constexpr std::int64_t stretch = portable::attention_stretch;
    const std::int64_t stretches = by_stretch > stretch ? divide_up(by_stretch, warps * stretch) * warps : 1;
    const std::int64_t for_a_query = std::max(divide_up(longest, portable::attention_least_split), stretches);
    const std::int64_t queries = given.query_offsets ? given.q.shape[0] : 1;
    const std::int64_t most = portable::attention_most_parts / (queries > 1 ? 1 : 2);
    return for_a_query > 1 ? std::min(for_a_query * queries, most) : 0;
  }
};

struct Waves {
  std::int64_t count;
  float part;
};

/// Each further wave costs about a microsecond, so it takes a table that can hold enough to win that back.
Waves waves_for(const PagedAttentionArguments& given, std::int64_t longest, std::int64_t shares) {
  const std::int64_t most_for_a_block =
      given.block_table.shape[0] * std::min(given.window.value_or(longest), longest) / shares;
  if (most_for_a_block <= 1024) return {1, 1};
  return most_for_a_block <= 4096 ? Waves{2, 0.8F} : Waves{4, 0.65F};
}

void check_shapes(const PagedAttentionArguments& given) {
  const auto& [q, table] = std::tie(given.q, given.block_table);
  check_paged(attention_checks, q, given.cache);
  if (table.rank != 2 || (table.dtype != i32 && table.dtype != i64))
    attention_checks.refuse("block_table is {}, but must be i32 or i64, and [sequences, width]",
                            to_string(table));
  if (!given.query_offsets && table.shape[0] != q.shape[0]) {
    attention_checks.refuse(
        "q has {} tokens and block_table {} sequences; with other than one token each, give query_offsets",
        q.shape[0], table.shape[0]);
  }
  if (q.shape[0] > most_tokens / q.shape[1] || table.shape[0] > most_tokens) {
    attention_checks.refuse(
        "q is {} and block_table is {}, but a call takes fewer than 2^30 heads and sequences; split it",
        to_string(q), to_string(table));
  }
}

void check_rest(const PagedAttentionArguments& given) {
  const auto& [q, lse] = std::tie(given.q, given.log_sum_exp);
  const std::int64_t sequences = given.block_table.shape[0];
  check_integers(attention_checks, {"seq_lens", given.seq_lens}, sequences);
  if (given.query_offsets)
    check_integers(attention_checks, {"query_offsets", given.query_offsets}, sequences + 1);
  attention_checks.optional_floats({"sinks", given.sinks}, q.shape[1]);
  attention_checks.alike({"out", given.out}, {"q", q});
  if (lse)
    attention_checks.alike({"log_sum_exp", lse},
                           {"a float for each head", {nullptr, f32, {q.shape[0], q.shape[1]}}});
  if (given.window && *given.window < 1)
    attention_checks.refuse("window is {}, but counts the query's own token, so it is at least 1",
                            *given.window);
  if (given.softcap && (*given.softcap <= 0 || !std::isfinite(*given.softcap)))
    attention_checks.refuse("softcap is {}, but must be positive and finite; for none, leave it out",
                            *given.softcap);
  if (given.scale && !std::isfinite(*given.scale))
    attention_checks.refuse("scale is {}, but must be finite", *given.scale);
}

Device check_memory(const PagedAttentionArguments& given) {
  const Named q{"q", given.q};
  const Named k{"k_cache", given.cache.k};
  const Named v{"v_cache", given.cache.v};
  const Named k_scale{"k_scale", given.cache.k_scale};
  const Named v_scale{"v_scale", given.cache.v_scale};
  const Named table{"block_table", given.block_table};
  const Named lengths{"seq_lens", given.seq_lens};
  const Named offsets{"query_offsets", given.query_offsets};
  const Named sinks{"sinks", given.sinks};
  const Named out{"out", given.out};
  const Named lse{"log_sum_exp", given.log_sum_exp};
  const Named workspace{"workspace", given.workspace};
  const Device device = attention_checks.common_device(
      {q, k, v, k_scale, v_scale, table, lengths, offsets, sinks, out, lse, workspace});
  attention_checks.writable(out, {q},
                            {k, v, k_scale, v_scale, table, lengths, offsets, sinks, lse, workspace});
  attention_checks.writable(lse, {}, {q, k, v, k_scale, v_scale, table, lengths, offsets, sinks, workspace});
  attention_checks.writable(workspace, {}, {q, k, v, k_scale, v_scale, table, lengths, offsets, sinks});
  return device;
}

float* first_sector(const Tensor& workspace) {
  void* start = workspace.data;
  std::size_t room = sector * sizeof(float);
  return static_cast<float*>(std::align(room, 1, start, room));
}

}  // namespace

Kernel PagedAttention::kernel(DType dtype, DType cache_dtype, std::int64_t head_dim) const {
  const auto width =
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(head_dim, 64, most_indices)));
  return template_.specialize(
      {{"T", dtype}, {"Cache", cache_value(dtype, cache_dtype)}, {"head_dim", width}});
}

std::int64_t PagedAttention::workspace_size(const PagedAttentionArguments& arguments) {
  check_shapes(arguments);
  return Parts(arguments).workspace_size;
}

void PagedAttention::forward(const PagedAttentionArguments& arguments) const {
  check_shapes(arguments);
  check_rest(arguments);
  const Parts parts(arguments);
  if (parts.workspace_size > 0)
    attention_checks.dense_floats({"workspace", arguments.workspace}, parts.workspace_size);
  const Device device = check_memory(arguments);

  const auto& [q, cache] = std::tie(arguments.q, arguments.cache);
  const auto [tokens, heads, head_dim] = std::tuple(q.shape[0], q.shape[1], q.shape[2]);
  const std::int64_t kv_heads = cache.k.shape[2];
  const std::int64_t quads = divide_up(head_dim, 4);
  const std::int64_t width = vector_width_of(cache.k.dtype);
  const float scale = arguments.scale.value_or(1 / std::sqrt(static_cast<float>(head_dim)));
  const Kernel chosen = kernel(q.dtype, cache.k.dtype, head_dim);
  const DeviceInfo& info = chosen.device(device, arguments.stream);
  const int blocks = head_dim <= 64 ? portable::attention_blocks<64> : portable::attention_blocks<256>;
  const std::int64_t shares =
      std::max<std::int64_t>(std::int64_t{info.multiprocessors} * blocks / kv_heads, 1);
  const Waves waves = waves_for(arguments, parts.longest, shares);
  const portable::AttentionArguments packed{
      .q = heads_of(q),
      .out = heads_of(arguments.out),
      .log_sum_exp = heads_of(arguments.log_sum_exp),
      .cache = cache_of(cache),
      .block_table = integers_of(arguments.block_table),
      .seq_lens = integers_of(arguments.seq_lens),
      .query_offsets = integers_of(arguments.query_offsets),
      .sinks = floats_of(arguments.sinks),
      .parts = first_sector(arguments.workspace),
      .parts_per_head = narrow(parts.per_head),
      .part_floats = narrow(parts.floats),
      .sequences = narrow(arguments.block_table.shape[0]),
      .tokens = narrow(tokens),
      .head_dim = narrow(head_dim),
      .longest = narrow(parts.longest),
      .longest_by_stretch = narrow(parts.longest_by_stretch),
      .window = narrow(std::min(arguments.window.value_or(most_tokens), most_tokens)),
      .heads = divisor_of(heads),
      .group = divisor_of(heads / kv_heads),
      .quads = divisor_of(quads),
      .scale = scale / arguments.softcap.value_or(1),
      .softcap = arguments.softcap.value_or(0),
      .wave_shares = narrow(shares),
      .wave_part = waves.part,
      .vectorized =
          head_dim % width == 0 && allows_vectors(cache.k, width) && allows_vectors(cache.v, width)};

  chosen.launch({.grid = {tokens > 0 ? kv_heads : 0, shares * waves.count},
                 .block = portable::attention_warps * info.warp_size,
                 .stream = arguments.stream,
                 .device = device,
                 .overlap = true},
                packed);
  if (parts.per_head == 0 && !arguments.query_offsets) return;  // no split to join, and no padding to clear
  std::uint32_t lane_shift = 0;
  while (lane_shift < 3 && std::int64_t{portable::attention_warps} << lane_shift < parts.per_head &&
         tokens * heads * quads << (lane_shift + 1) <= merge_threads_wanted)
    ++lane_shift;
  launch_in_parts(tokens, heads * quads << lane_shift, [&](std::uint32_t first_token, std::uint32_t threads) {
    chosen.entry("paged_attention_merge")
        .launch({.grid = divide_up(threads, portable::attention_merge_threads),
                 .block = portable::attention_merge_threads,
                 .stream = arguments.stream,
                 .device = device,
                 .overlap = true},
                packed, first_token, threads, lane_shift);
  });
}

}  // namespace oncejit::ops
