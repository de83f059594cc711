// How a warp brings keys and values from their pages straight into the registers of matrix operands.
//
// A dot product does not care in which order it meets the columns, nor a sum in which order it meets the
// tokens. So each lane loads 16 adjacent bytes wherever the tile layout wants some values, the queries are
// put in the same order, and the output is put right at the end.
#pragma once

#include "attention_plan.cuh"

namespace oncejit::attention {

/// Where a lane's token of a step lies. Lane i looks after token i.
struct Place {
  Integer page;
  u32 slot;
};

/// A part of the columns of one step's keys or values, as they were loaded.
template <class T, class Element, int head_dim>
struct Piece;

template <class Format, class Element, int head_dim>
struct Piece<Float16<Format>, Element, head_dim> {
  using Operand = tile::Operand<Float16<Format>>;
  static constexpr int bytes = sizeof(Element);
  static constexpr int columns = head_dim < 128 ? head_dim : 128;
  static constexpr int parts = head_dim / columns;
  static constexpr int column_tiles = columns / tile::size;
  /// Narrow rows come two tiles at a time, to keep as many bytes on their way.
  static constexpr int token_tiles = columns * bytes < 256 ? 2 : 1;
  static constexpr int tokens = token_tiles * tile::size;
  /// Elements in one load.
  static constexpr int key_width = 16 / bytes;
  static constexpr int value_width =
      columns / tile::line_lanes < key_width ? columns / tile::line_lanes : key_width;

  u32 words[tokens * columns * bytes / 4 / warp_size];

  /// Keys have a token in each line. This is the column of a lane's first position in a tile of them.
  static ONCEJIT_DEVICE int key_column(int column_tile) {
    const int element = column_tile * tile::positions;
    return (element / key_width * tile::position_lanes + tile::position_lane()) * key_width +
           element % key_width;
  }

  /// Values have a column in each line. This is the column of element `element` of that lane's lines.
  static ONCEJIT_DEVICE int value_column(int line_lane, int element) {
    return (element / value_width * tile::line_lanes + line_lane) * value_width + element % value_width;
  }

  ONCEJIT_DEVICE void load_keys(const Arguments& arguments, const Place& place, int part) {
    load<tile::lines, key_width, tile::position_lanes>(arguments, arguments.cache.keys, place,
                                                       part * columns + key_column(0),
                                                       [](int index) { return tile::line(index); });
  }

  ONCEJIT_DEVICE void load_values(const Arguments& arguments, const Place& place, int part) {
    load<tile::positions, value_width, tile::line_lanes>(arguments, arguments.cache.values, place,
                                                         part * columns + value_column(tile::line_lane(), 0),
                                                         [](int index) { return tile::position(index); });
  }

  ONCEJIT_DEVICE Operand keys(int token_tile, int column_tile) const {
    Operand operand;
#pragma unroll
    for (int i = 0; i < tile::lines * tile::positions; i += 2) {
      const int line = i / tile::positions, position = i % tile::positions;
      const int row = token_tile * tile::lines + line;
      operand.pairs[position / 2][line] =
          two((row * column_tiles + column_tile) * tile::positions + position);
    }
    return operand;
  }

  ONCEJIT_DEVICE Operand values(int token_tile, int column_tile) const {
    constexpr int row_elements = column_tiles * tile::lines;
    Operand operand;
#pragma unroll
    for (int i = 0; i < tile::lines * tile::positions; i += 2) {
      const int line = i / tile::positions, position = i % tile::positions;
      const int element =
          (token_tile * tile::positions + position) * row_elements + column_tile * tile::lines + line;
      operand.pairs[position / 2][line] = __byte_perm(two(element & ~1), two((element & ~1) + row_elements),
                                                      element % 2 == 0 ? 0x5410 : 0x7632);
    }
    return operand;
  }

 private:
  /// The elements at `element`, which is even, and after it, in the queries' dtype.
  ONCEJIT_DEVICE u32 two(int element) const {
    if constexpr (bytes == 2) {
      return words[element / 2];
    } else {
      return Element::template widen_two<Format>(words[element / 4] >> (element % 4 * 8));
    }
  }

  /// For each tile a lane reads `rows` tokens, which it shares with `lanes` lanes. Columns past head_dim are
  /// 0.
  template <int rows, int width, int lanes, class Token>
  ONCEJIT_DEVICE void load(const Arguments& arguments, const Pages& pages, const Place& place, u32 first,
                           Token token) {
    constexpr int count = width * bytes / 4;
    constexpr int row_vectors = columns / (lanes * width);
    constexpr int vectors = token_tiles * rows * row_vectors;
    ONCEJIT_REQUIRE(place.page.below(arguments.cache.pages),
                    "paged_attention: a page lies outside the cache");
    const i64 own = offset_in(pages, place.page.low, place.slot, blockIdx.x);
    const char* starts[token_tiles * rows];
#pragma unroll
    for (int row = 0; row < token_tiles * rows; ++row)
      starts[row] = pages.data + shuffle(own, row / rows * tile::size + token(row % rows));

    if (arguments.vectorized) {
#pragma unroll
      for (int i = 0; i < vectors; ++i) {
        const int ahead = i % row_vectors * lanes * width;
        Vector<u32, count> vector{};
        if (first + ahead < arguments.head_dim)
          vector = oncejit::load<u32, count>(
              reinterpret_cast<const u32*>(starts[i / row_vectors] + first * bytes + ahead * bytes));
#pragma unroll
        for (int j = 0; j < count; ++j) words[i * count + j] = vector[j];
      }
      return;
    }
    // Elements are shifted in one at a time, since a register cannot be picked by a variable.
#pragma unroll
    for (u32& word : words) word = 0;
#pragma unroll 1
    for (u32 element = 0; element < width; ++element) {
#pragma unroll
      for (int i = 0; i < vectors; ++i) {
        const u32 column = first + i % row_vectors * lanes * width + element;
        u32 next = 0;
        if (column < arguments.head_dim)
          next =
              reinterpret_cast<const Element*>(starts[i / row_vectors] + column * pages.column_stride)->bits;
#pragma unroll
        for (int j = 0; j < count; ++j) {
          u32& word = words[i * count + j];
          word = word >> 8 * bytes | (j + 1 < count ? (&word)[1] : next) << (32 - 8 * bytes);
        }
      }
    }
  }
};

}  // namespace oncejit::attention
