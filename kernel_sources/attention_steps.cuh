// What one warp does with a step of tokens: two products, and the softmax between them.
#pragma once

#include "attention_results.cuh"
#include "attention_tokens.cuh"

namespace oncejit::attention {

/// Calls `change` with each of a line's values, and its position in the row of tiles.
template <int count, class Change>
ONCEJIT_DEVICE void for_each(tile::Sums (&tiles)[count], int line, Change change) {
#pragma unroll
  for (int i = 0; i < count * tile::positions; ++i) {
    change(tiles[i / tile::positions].values[line][i % tile::positions],
           i / tile::positions * tile::size + tile::position(i % tile::positions));
  }
}

ONCEJIT_DEVICE void join_on(tile::Sums& sums, const tile::Sums& more, const Join (&joins)[tile::lines]) {
#pragma unroll
  for (int i = 0; i < tile::lines * tile::positions; ++i) {
    const int line = i / tile::positions, position = i % tile::positions;
    sums.values[line][position] = joins[line](sums.values[line][position], more.values[line][position]);
  }
}

/// One warp's rows over the tokens that it has met.
template <int head_dim>
struct Running {
  tile::Sums sums[head_dim / tile::size] = {};
  float largest[tile::lines];
  float total[tile::lines] = {};

  ONCEJIT_DEVICE Running() {
#pragma unroll
    for (float& each : largest) each = no_logit;
  }

  /// Turns a line's logits into weights, and gives what joins their sums on. Unless the step is `lone`, the
  /// weights already have the joint scale.
  template <bool lone, int count>
  ONCEJIT_DEVICE Join weigh(int line, tile::Sums (&logits)[count]) {
    float own_largest = lone ? no_logit : largest[line], own_total = 0;
    for_each(logits, line, [&](float logit, int) { own_largest = fmaxf(own_largest, logit); });
    own_largest = tile::reduce_line(own_largest, Max());
    for_each(logits, line, [&](float& logit, int) { own_total += logit = quick_exp(logit - own_largest); });
    const Join join(largest[line], own_largest);
    largest[line] = join.largest;
    total[line] = join(total[line], tile::reduce_line(own_total, Sum()));
    return join;
  }
};

/// The tokens and rows of an item that a warp takes in one go.
template <class Piece>
struct Step {
  int start, end;

  static ONCEJIT_DEVICE u32 row_tile(const Item<Piece>& item) {
    return warp_id() % (1 << row_shift(item.rows));
  }

  /// A warp that has nothing to do in an item still takes a step, with no tokens.
  static ONCEJIT_DEVICE Step first_of(const Item<Piece>& item) {
    const int start = item.begin + (warp_id() >> row_shift(item.rows)) * item.warp_tokens;
    return {start, row_tile(item) * tile::size < item.rows ? min(start + item.warp_tokens, item.end) : start};
  }

  ONCEJIT_DEVICE bool has_tokens() const { return start < end; }

  /// Past the end the last token is read again, with no weight. Other slots and cells are left alone.
  template <class Word = u32>
  ONCEJIT_DEVICE Place place(const Arguments& arguments, const Item<Piece>& of) const {
    if (!has_tokens()) return {};
    const auto [cell, slot] =
        divide(min(start + lane_id() % Piece::tokens, end - 1), arguments.cache.page_size);
    return {integer_at<Word>(arguments.block_table, of.number, cell), slot, arguments.head_dim};
  }
};

/// A step is its parts of keys, then its parts of values. Each is loaded two turns before it is used, from
/// one step into the next, and so from one item into the next.
template <class Piece>
struct Stream {
  Piece pieces[2];
  Place place, next;
  bool goes_on;

  ONCEJIT_DEVICE void load(const Arguments& arguments, int turn) {
    const bool is_next = turn >= 2 * Piece::parts;
    if (is_next && !goes_on) return;
    if (const int own = turn % (2 * Piece::parts); own < Piece::parts) {
      pieces[turn % 2].load_keys(arguments, is_next ? next : place, own);
    } else {
      pieces[turn % 2].load_values(arguments, is_next ? next : place, own - Piece::parts);
    }
  }
};

template <class Piece, int head_dim>
using Queries = typename Piece::Operand[warps][head_dim / tile::size][warp_size];

/// Takes one step, and starts to load the next.
template <class Piece, int head_dim>
ONCEJIT_DEVICE void attend(const Arguments& arguments, const Item<Piece>& item, int start, float scale,
                           const Queries<Piece, head_dim>& staged, Stream<Piece>& stream,
                           Running<head_dim>& running) {
  const u32 row_tile = Step<Piece>::row_tile(item);
  tile::Sums logits[Piece::token_tiles] = {};
#pragma unroll
  for (int part = 0; part < Piece::parts; ++part) {
#pragma unroll
    for (int column = 0; column < Piece::column_tiles; ++column) {
      const auto queries = staged[row_tile][part * Piece::column_tiles + column][lane_id()];
#pragma unroll
      for (int i = 0; i < Piece::token_tiles; ++i)
        tile::multiply_add(logits[i], queries, stream.pieces[part % 2].keys(i, column));
    }
    stream.load(arguments, part + 2);
  }

  const bool masked = start < item.common_begin || start + Piece::tokens > item.common_end;
  typename Piece::Weights weights[Piece::token_tiles] = {};
  Join joins[tile::lines] = {};
#pragma unroll
  for (int line = 0; line < tile::lines; ++line) {
    if (line > 0 && row_tile * tile::size + line * tile::line_lanes >= item.rows) break;
    for_each(logits, line, [&](float& logit, int) { logit *= scale; });
    if (arguments.softcap != 0)
      for_each(logits, line, [&](float& logit, int) { logit = arguments.softcap * tanhf(logit); });
    if (masked) {
      const u32 row = row_tile * tile::size + tile::line(line);
      const int oldest = item.oldest(arguments, row), newest = min(item.newest(arguments, row), item.end - 1);
      for_each(logits, line, [&](float& logit, int position) {
        if (start + position < oldest || start + position > newest) logit = -INFINITY;
      });
    }
    joins[line] = running.template weigh<Piece::lone_steps>(line, logits);
#pragma unroll
    for (int i = 0; i < Piece::token_tiles * tile::positions; i += 2) {
      const float* two = &logits[i / tile::positions].values[line][i % tile::positions];
      weights[i / tile::positions].set_two(line, i % tile::positions, two[0] * Piece::weight_boost,
                                           two[1] * Piece::weight_boost);
    }
  }

#pragma unroll
  for (int part = 0; part < Piece::parts; ++part) {
#pragma unroll
    for (int column = 0; column < Piece::column_tiles; ++column) {
      tile::Sums& sums = running.sums[part * Piece::column_tiles + column];
      tile::Sums own{};
      if constexpr (!Piece::lone_steps) join_on(sums, own, joins);
#pragma unroll
      for (int i = 0; i < Piece::token_tiles; ++i) {
        tile::multiply_add(Piece::lone_steps ? own : sums, weights[i],
                           stream.pieces[(Piece::parts + part) % 2].values(i, column));
      }
      if constexpr (Piece::lone_steps) join_on(sums, own, joins);
    }
    if (part + 1 < Piece::parts) stream.load(arguments, Piece::parts + part + 2);
  }
}

}  // namespace oncejit::attention
