// How attention's work is cut up and shared out, from lengths that only the device knows.
//
// A sequence's tokens are cut in splits, each of those in a stretch for every warp, and each stretch in
// steps. Results are joined in that order. Where the cuts fall depends on the sequence alone, so its result
// does too.
//
// An item is what a block takes at a time, for one key head and up to 64 rows; a row is a query head of a
// query token. It is a split or, where there are too few of those to fill the GPU, one stretch, with a step
// for every warp. Every block lays all items end to end by their cost, and takes those that start in its own
// equal share.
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

/// What the caller says of a sequence.
struct Span {
  u32 first_query, queries, length;

  ONCEJIT_DEVICE bool differs_from(const Span& other) const {
    return first_query != other.first_query || queries != other.queries || length != other.length;
  }
};

/// Unless it is `sure`, the previous kernel may still be writing, and what makes no sense reads as empty.
template <class Word = u32>
ONCEJIT_DEVICE Span read_span(const Arguments& arguments, u32 number, bool sure = true) {
  const Integer length = integer_at<Word>(arguments.seq_lens, number);
  Integer first{number, 0}, end{number + 1, 0};
  if (arguments.query_offsets.data != nullptr) {
    first = integer_at<Word>(arguments.query_offsets, number);
    end = integer_at<Word>(arguments.query_offsets, number + 1);
  }
  const bool within = first.below(number == 0 ? 1 : arguments.tokens + 1) && end.below(arguments.tokens + 1);
  const bool rises = first.low <= end.low, fits = length.below(arguments.longest + 1);
  if (within && rises && fits) return {first.low, end.low - first.low, length.low};
  ONCEJIT_REQUIRE(within || !sure, "paged_attention: query_offsets must start at 0 and stay within q");
  ONCEJIT_REQUIRE(rises || !sure, "paged_attention: query_offsets must not fall");
  ONCEJIT_REQUIRE(fits || !sure, "paged_attention: a length is negative, or past the block table's width");
  return {};
}

/// A small batch's spans are copied here, one by each thread, so that a plan rests on one reading of them.
ONCEJIT_DEVICE Span* copied_spans() {
  __shared__ Span spans[threads];
  return spans;
}

ONCEJIT_DEVICE bool plans_early(const Arguments& arguments) {
  return kernels_overlap && arguments.sequences <= threads;
}

ONCEJIT_DEVICE Span span_of(const Arguments& arguments, u32 number) {
  return plans_early(arguments) ? copied_spans()[number] : read_span(arguments, number);
}

/// With few rows the warps share out the tokens. With more, 2 to the power of this take a tile of rows
/// each.
ONCEJIT_DEVICE int row_shift(u32 rows) { return rows <= tile::size ? 0 : rows <= 2 * tile::size ? 1 : 2; }
static_assert(warps == 4);

/// Of the least power of two that is at least `count`.
ONCEJIT_DEVICE int exponent_of(u32 count) { return 32 - __clz(max(count, 1U) - 1); }

/// Splits are a power of two long, since a division takes as long as a load.
template <class Piece>
struct Sequence : Span {
  u32 rows;
  u32 seen;  // by any of its queries
  u32 split_shift;
  u32 stretch_shift;  // 2 where an item is a stretch, else 0
  u32 parts;          // the items that a row is in

  Sequence() = default;
  ONCEJIT_DEVICE Sequence(const Arguments& arguments, const Span& span) : Span(span) {
    rows = queries * arguments.group.value;
    seen = min(length, arguments.window + queries - 1);

    static_assert(warps * warps * Piece::tokens >= portable::attention_least_split);
    const int least = exponent_of(warps * warps * Piece::tokens);
    const int fitting =
        exponent_of(seen) + exponent_of(max(queries, 2U)) - exponent_of(portable::attention_most_parts);
    split_shift = min(max(least, fitting), exponent_of(portable::attention_most_tokens));
    const u32 splits = ((max(seen, 1U) - 1) >> split_shift) + 1;
    const bool by_stretch = Piece::lone_steps && seen > warps * Piece::tokens &&
                            seen <= arguments.longest_by_stretch && rows <= tile::size &&
                            splits <= portable::attention_merge_batch && split_shift == least &&
                            splits * warps * queries <= arguments.parts_per_head;
    stretch_shift = by_stretch ? 2 : 0;
    parts = splits << stretch_shift;
  }

  ONCEJIT_DEVICE u32 cost_shift() const { return split_shift - stretch_shift + row_shift(rows); }
  /// In tokens, for one block of rows. Even an empty sequence costs something.
  ONCEJIT_DEVICE u64 cost_before(u32 part) const {
    if (part < parts || stretch_shift > 0) return static_cast<u64>(part) << cost_shift();
    return static_cast<u64>(seen + Piece::tokens) << row_shift(rows);
  }
  ONCEJIT_DEVICE u64 cost() const { return cost_before(parts) * divide_up(rows, item_rows); }
};

/// Items live in shared memory, which leaves the registers to keys and values.
template <class Piece>
struct Item {
  Sequence<Piece> sequence;
  u32 number;  // the sequence's
  u32 part, first_row;
  i64 cost_left;  // from here to the end of the block's share
  u32 rows;       // 0: the share has ended
  int begin, end;
  int warp_tokens;
  int common_begin, common_end;  // the tokens that every row sees

  /// Goes on to the first item that exists, from `part` and `first_row` of `sequence`.
  ONCEJIT_DEVICE void settle(const Arguments& arguments) {
    rows = 0;
    if (cost_left <= 0) return;
    if (part == sequence.parts) part = 0, first_row += item_rows;
#pragma unroll 1
    for (; first_row >= sequence.rows; first_row = 0) sequence = {arguments, span_of(arguments, ++number)};
    rows = min(sequence.rows - first_row, item_rows);
    const int start =
        sequence.length - sequence.seen + (part >> sequence.stretch_shift << sequence.split_shift);
    begin = max(start, oldest(arguments, 0));
    end = min(start + (1 << sequence.split_shift), newest(arguments, rows - 1) + 1);
    const u32 steps = divide_up<u32>(max(end - begin, 0), Piece::tokens);
    warp_tokens = divide_up<u32>(steps << row_shift(rows), warps) * Piece::tokens;
    if (sequence.stretch_shift > 0) {
      begin += part % warps * warp_tokens;
      end = min(end, begin + warp_tokens);
      warp_tokens = Piece::tokens;
    }
    common_begin = oldest(arguments, rows - 1);
    common_end = min(end, newest(arguments, 0) + 1);
  }

  ONCEJIT_DEVICE Item following(const Arguments& arguments) const {
    Item next = *this;
    next.cost_left -= sequence.cost_before(part + 1) - sequence.cost_before(part);
    ++next.part;
    next.settle(arguments);
    return next;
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
};

/// Multiprocessors get unequal bandwidth, so a large batch has a few times the blocks that the GPU holds. The
/// first wave of them takes most of the work, and the GPU hands the ever smaller shares of the others to
/// whichever comes free. Rounding only moves a border, and moves it alike for the blocks on both sides.
template <class Piece>
ONCEJIT_DEVICE u64 share_start(const Arguments& arguments, u64 total, u32 share) {
  constexpr float stretch = warps * Piece::tokens, split = warps * stretch;
  const u32 shares = arguments.wave_shares;
  float left = static_cast<float>(total) * quick_inverse(shares), start = 0;
#pragma unroll 1
  for (u32 first = 0; first < share; first += shares) {
    const float least = fminf(fmaxf(left, stretch), split);  // so few items go to the first blocks, one each
    const float size = fmaxf(first + shares < gridDim.y ? left * arguments.wave_part : left, least);
    start = fmaf(size, min(share - first, shares), start);
    left -= size;
  }
  const auto border = static_cast<u64>(start);
  return share == gridDim.y || border > total ? total : border;
}

/// Sets `first_item` to the first of the block's share, which goes by `blockIdx.y`. It is a barrier.
template <class Piece>
ONCEJIT_DEVICE void find_first(Item<Piece>& first_item, const Arguments& arguments) {
  __shared__ u64 warp_costs[warps];
  if (threadIdx.x == 0) first_item = {};
  const u32 run = divide_up<u32>(arguments.sequences, threads);
  const u32 first = min(threadIdx.x * run, arguments.sequences);
  Item<Piece> item{};
  u64 own = 0;
  // Backwards, which leaves the first at hand.
#pragma unroll 1
  for (item.number = min(first + run, arguments.sequences); item.number > first; own += item.sequence.cost())
    item.sequence = {arguments, span_of(arguments, --item.number)};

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

  const u64 begin = share_start<Piece>(arguments, total, blockIdx.y);
  if (after - own <= begin && begin < after) {
    const auto& sequence = item.sequence;
    u64 into = begin - (after - own);
#pragma unroll 1
    while (into >= sequence.cost()) {
      into -= sequence.cost();
      item.sequence = {arguments, span_of(arguments, ++item.number)};
    }
    if (const u64 cost = sequence.cost_before(sequence.parts); into >= cost)
      item.first_row = into / cost * item_rows, into %= cost;
    item.part =
        min(into == 0 ? 0 : static_cast<u32>((into - 1) >> sequence.cost_shift()) + 1, sequence.parts);
    item.cost_left = share_start<Piece>(arguments, total, blockIdx.y + 1) -
                     (begin - into + sequence.cost_before(item.part));
    item.settle(arguments);
    first_item = item;
  }
  __syncthreads();
}

}  // namespace oncejit::attention
