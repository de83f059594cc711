// How attention's work is cut up and shared out, from lengths that only the device knows.
//
// An item is one split of a sequence's tokens, for one key head and up to 64 rows; a row is a query head of a
// query token. Where the splits fall depends on that sequence alone, so its result does too. Every block lays
// all items end to end by their cost, and takes those that start in its own equal share.
#pragma once

#include <oncejit/matrix.cuh>

#include "attention_arguments.hpp"
#include "paged.cuh"

namespace oncejit::attention {

using Arguments = portable::AttentionArguments;

constexpr int warps = portable::attention_warps;
constexpr int threads = warps * warp_size;
constexpr u32 item_rows = warps * tile::size;

template <class Count>
ONCEJIT_DEVICE Count divide_up(Count count, Count size) {
  return (count + size - 1) / size;
}

ONCEJIT_DEVICE u32 query_offset(const Arguments& arguments, u32 sequence) {
  if (arguments.query_offsets.data == nullptr) return sequence;
  const Integer offset = integer_at(arguments.query_offsets, sequence);
  ONCEJIT_REQUIRE(offset.below(sequence == 0 ? 1 : arguments.tokens + 1),
                  "paged_attention: query_offsets must start at 0 and stay within q");
  return offset.low;
}

/// With few rows the warps take the tokens in turn. With more, 2 to the power of this take a tile of rows
/// each.
ONCEJIT_DEVICE int row_shift(u32 rows) { return rows <= tile::size ? 0 : rows <= 2 * tile::size ? 1 : 2; }
static_assert(warps == 4);

struct Sequence {
  u32 first_query, queries, rows;
  u32 length;
  u32 first_token;  // the oldest that a query sees
  u32 split_tokens, splits;

  Sequence() = default;
  ONCEJIT_DEVICE Sequence(const Arguments& arguments, u32 number, u32 element_bytes) {
    const Integer given = integer_at(arguments.seq_lens, number);
    first_query = query_offset(arguments, number);
    queries = query_offset(arguments, number + 1) - first_query;
    ONCEJIT_REQUIRE(queries <= arguments.tokens, "paged_attention: query_offsets must not fall");
    ONCEJIT_REQUIRE(given.below(arguments.longest + 1),
                    "paged_attention: a length is negative, or past the block table's width");
    length = given.low;
    rows = queries * arguments.group.value;
    const u32 seen = min(length, arguments.window + queries - 1);
    first_token = length - seen;

    // Many rows or a small cache make partial results dear beside the tokens that they sum up.
    u32 wanted = divide_up(seen, portable::attention_least_split);
    if (rows > 2 * element_bytes) wanted = divide_up(wanted, 2U);
    wanted = max(min(wanted, portable::attention_most_parts / max(queries, 1U)), 1U);
    split_tokens = max(divide_up(seen, wanted * 32), 1U) * 32;
    splits = max(divide_up(seen, split_tokens), 1U);
  }

  ONCEJIT_DEVICE u32 row_blocks() const { return divide_up(rows, item_rows); }
  ONCEJIT_DEVICE u32 items() const { return splits * row_blocks(); }
  /// In tokens. Starting and finishing an item costs about as much as one more turn of each warp.
  ONCEJIT_DEVICE u64 item_cost() const {
    return (static_cast<u64>(split_tokens) << row_shift(rows)) + warps * tile::size;
  }
};

/// The item that a block is at. It lives in shared memory, which leaves the registers to keys and values.
struct Item {
  Sequence sequence;
  u32 number;     // the sequence's
  u32 index;      // among its items
  i64 cost_left;  // from here to the end of the block's share; the block is done unless it is positive
  u32 split, first_row, rows;

  /// Goes on to the first item that exists, from `index` of `sequence`.
  ONCEJIT_DEVICE void settle(const Arguments& arguments, u32 element_bytes) {
    if (cost_left <= 0) return;
#pragma unroll 1
    for (; index >= sequence.items(); index = 0) sequence = Sequence(arguments, ++number, element_bytes);
    split = index / sequence.row_blocks();
    first_row = index % sequence.row_blocks() * item_rows;
    rows = min(sequence.rows - first_row, item_rows);
  }

  ONCEJIT_DEVICE void advance(const Arguments& arguments, u32 element_bytes) {
    cost_left -= sequence.item_cost();
    ++index;
    settle(arguments, element_bytes);
  }

  ONCEJIT_DEVICE u32 query(const Arguments& arguments, u32 row) const {
    return divide(first_row + row, arguments.group).whole;
  }
  ONCEJIT_DEVICE u32 head(const Arguments& arguments, u32 row) const {
    return blockIdx.x * arguments.group.value + divide(first_row + row, arguments.group).rest;
  }
  /// The last token that a row sees. It is negative where a sequence has more queries than tokens.
  ONCEJIT_DEVICE int newest(const Arguments& arguments, u32 row) const {
    return sequence.length - sequence.queries + query(arguments, row);
  }
  ONCEJIT_DEVICE int oldest(const Arguments& arguments, u32 row) const {
    return newest(arguments, row) + 1 - arguments.window;
  }
  ONCEJIT_DEVICE int split_start(u32 which) const {
    return sequence.first_token + which * sequence.split_tokens;
  }
};

/// Sets `item` to the first of the block's share, which goes by `blockIdx.y`. It is a barrier.
ONCEJIT_DEVICE void find_first(Item& item, const Arguments& arguments, u32 element_bytes) {
  __shared__ u64 warp_costs[warps];
  if (threadIdx.x == 0) item.cost_left = 0;
  const u32 run = divide_up<u32>(arguments.sequences, threads);
  const u32 first = min(threadIdx.x * run, arguments.sequences);
  u64 own = 0;
#pragma unroll 1
  for (u32 number = first; number < min(first + run, arguments.sequences); ++number) {
    const Sequence sequence(arguments, number, element_bytes);
    own += sequence.items() * sequence.item_cost();
  }

  u64 after = own;
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const u64 earlier = shuffle(after, (lane_id() - distance) & (warp_size - 1));
    if (lane_id() >= distance) after += earlier;
  }
  if (lane_id() == warp_size - 1) warp_costs[warp_id()] = after;
  __syncthreads();
  u64 total = 0;
#pragma unroll
  for (int warp = 0; warp < warps; ++warp) {
    if (warp == warp_id()) after += total;
    total += warp_costs[warp];
  }

  const u64 share = divide_up<u64>(total, gridDim.y);
  const u64 begin = share * blockIdx.y;
  u64 start = after - own;
#pragma unroll 1
  for (u32 number = first; start <= begin && begin < after; ++number) {
    const Sequence sequence(arguments, number, element_bytes);
    const u64 next = start + sequence.items() * sequence.item_cost();
    if (begin < next) {
      const u64 index = divide_up(begin - start, sequence.item_cost());
      item = {sequence, number, static_cast<u32>(index),
              static_cast<i64>(min(begin + share, total) - start - index * sequence.item_cost())};
      item.settle(arguments, element_bytes);
    }
    start = next;
  }
  __syncthreads();
}

}  // namespace oncejit::attention
