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
  u32 columns;  // 0 in a step with no tokens, which then reads nothing
};

template <class Element>
struct ValueFormatOf {
  using Type = detail::IeeeFormat;
};
template <class Format>
struct ValueFormatOf<Float16<Format>> {
  using Type = Format;
};

/// A part of the columns of one step's keys or values, as they were loaded.
template <class T, class Element, int head_dim>
struct Piece;

template <class Format, class Element, int head_dim>
struct Piece<Float16<Format>, Element, head_dim> {
  using Query = Float16<Format>;
  using Operand = tile::Operand<Query>;
  static constexpr int bytes = sizeof(Element);
  /// What values and their weights are multiplied in. 8-bit floats widen to f16 most cheaply.
  using ValueFormat = typename ValueFormatOf<Element>::Type;
  using Weights = tile::Operand<Float16<ValueFormat>>;
  /// Weights are multiplied by this, since f16 would lose the small ones, and gfx90a all below 2^-14.
  static constexpr float weight_boost = detail::is_same<ValueFormat, detail::IeeeFormat> ? 16384 : 1;
  /// Where a lane has a whole line of each operand, those take the registers that larger pieces would.
  static constexpr bool small = tile::positions > 4;
  static constexpr int columns = head_dim < 128 || (small && head_dim > 128) ? 64 : 128;
  static constexpr int parts = head_dim / columns;
  static constexpr int column_tiles = columns / tile::size;
  /// Two where the registers allow, to keep more bytes on their way.
  static constexpr int token_tiles = small || head_dim * bytes > 256 ? 1 : 2;
  static constexpr int tokens = token_tiles * tile::size;
  /// Whether a step is summed by itself and then joined on, so that any warp can take it. That needs
  /// registers.
  static constexpr bool lone_steps = head_dim <= 128;
  /// Elements in one load.
  static constexpr int key_width = 16 / bytes;
  static constexpr int value_width =
      columns / tile::line_lanes < key_width ? columns / tile::line_lanes : key_width;
  static constexpr int tile_words = tile::size * columns * bytes / 4 / warp_size;

  u32 words[token_tiles * tile_words];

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
          two<Format>((row * column_tiles + column_tile) * tile::positions + position);
    }
    return operand;
  }

  ONCEJIT_DEVICE Weights values(int token_tile, int column_tile) const {
    constexpr int row_elements = column_tiles * tile::lines;
    Weights operand;
#pragma unroll
    for (int i = 0; i < tile::lines * tile::positions; i += 2) {
      const int line = i / tile::positions, position = i % tile::positions;
      const int element =
          (token_tile * tile::positions + position) * row_elements + column_tile * tile::lines + line;
      operand.pairs[position / 2][line] =
          __byte_perm(two<ValueFormat>(element & ~1), two<ValueFormat>((element & ~1) + row_elements),
                      element % 2 == 0 ? 0x5410 : 0x7632);
    }
    return operand;
  }

 private:
  /// The elements at `element`, which is even, and after it.
  template <class Wide>
  ONCEJIT_DEVICE u32 two(int element) const {
    if constexpr (bytes == 2) {
      return words[element / 2];
    } else {
      return Element::template widen_two<Wide>(words[element / 4] >> (element % 4 * 8));
    }
  }

  /// For each tile a lane reads `rows` tokens, each of which it shares with `lanes` lanes.
  template <int rows, int width, int lanes, class Token>
  ONCEJIT_DEVICE void load(const Arguments& arguments, const Pages& pages, const Place& place, u32 first,
                           Token token) {
    ONCEJIT_REQUIRE(place.page.below(arguments.cache.pages) || place.columns == 0,
                    "paged_attention: a page lies outside the cache");
    const i64 own = offset_in(pages, place.page.low, place.slot, blockIdx.x);
#pragma unroll
    for (int token_tile = 0; token_tile < token_tiles; ++token_tile) {
      const char* starts[rows];
#pragma unroll
      for (int row = 0; row < rows; ++row)
        starts[row] = pages.data + shuffle(own, token_tile * tile::size + token(row));
      load_rows<width, lanes>(arguments, pages, starts, first, place.columns,
                              words + token_tile * tile_words);
    }
  }

  /// Columns from `end` on are 0.
  template <int width, int lanes, int rows>
  static ONCEJIT_DEVICE void load_rows(const Arguments& arguments, const Pages& pages,
                                       const char* const (&starts)[rows], u32 first, u32 end, u32* to) {
    constexpr int count = width * bytes / 4;
    constexpr int vectors = tile_words / count;
    constexpr int row_vectors = vectors / rows;
    if (arguments.vectorized) {
#pragma unroll
      for (int i = 0; i < vectors; ++i) {
        const int ahead = i % row_vectors * lanes * width;
        const auto* from =
            reinterpret_cast<const u32*>(starts[i / row_vectors] + first * bytes + ahead * bytes);
        Vector<u32, count> vector{};
        if (first + ahead < end) vector = load_once<u32, count>(from);
#pragma unroll
        for (int j = 0; j < count; ++j) to[i * count + j] = vector[j];
      }
      return;
    }
    // Elements are shifted in one at a time, since a register cannot be picked by a variable.
#pragma unroll
    for (int i = 0; i < tile_words; ++i) to[i] = 0;
#pragma unroll 1
    for (u32 element = 0; element < width; ++element) {
      const u32 start = opaque(first + element);
#pragma unroll
      for (int i = 0; i < vectors; ++i) {
        const u32 column = start + i % row_vectors * lanes * width;
        const auto* from =
            reinterpret_cast<const Element*>(starts[i / row_vectors] + column * pages.column_stride);
        const u32 next = column < end ? from->bits : 0;
#pragma unroll
        for (int j = i * count; j < (i + 1) * count; ++j)
          to[j] = to[j] >> 8 * bytes | (j + 1 < (i + 1) * count ? to[j + 1] : next) << (32 - 8 * bytes);
      }
    }
  }
};

}  // namespace oncejit::attention
