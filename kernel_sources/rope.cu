// Rotary position embedding of q and k. Each pair (x, y) of a head becomes
//   (x cos - y sin, y cos + x sin),
// in float, rounded once. Backward applies the transpose, so it is right for any tables, scaled ones too.
//
// A thread takes two 16-byte vectors of a head, half the rotary width apart, and does so for a group of heads
// of one token with a single load of cos and sin. Layouts that allow no vectors take the same code one pair
// at a time. Every element is read once and written once, so memory bandwidth bounds the speed.
#include <oncejit/device.cuh>

#include "rope_arguments.hpp"

// clang-format off
#pragma oncejit kernel rope
#pragma oncejit specialize T: f16 bf16 f32
#pragma oncejit specialize head_dim: 64 128 256 0  // 0: read it at launch
#pragma oncejit specialize interleaved: false true
#pragma oncejit specialize block_size: 256 128 512 tunable
#pragma oncejit specialize heads_per_group: 2 1 4 tunable
// clang-format on

using namespace oncejit;
using portable::RopeArguments;
using portable::RopeOperand;
using portable::RopeStrides;
using portable::RopeTable;
using portable::RopeTableType;

template <class T, int count>
ONCEJIT_DEVICE Vector<float, count> load_floats(const void* data, i64 offset) {
  return convert<float>(load<T, count>(static_cast<const T*>(data) + offset));
}

// The vector path knows only tables of T and of float, which keeps the code small.
template <class T, int count>
ONCEJIT_DEVICE Vector<float, count> load_angles(const void* data, i64 offset, RopeTableType type) {
  if (type == RopeTableType::f32) return load_floats<float, count>(data, offset);
  if constexpr (count > 1) {
    return load_floats<T, count>(data, offset);
  } else {
    return type == RopeTableType::f16 ? load_floats<f16, 1>(data, offset)
                                      : load_floats<bf16, 1>(data, offset);
  }
}

// The table's values for the `width` elements of a head that start at `column`.
template <class T, int width, bool interleaved>
ONCEJIT_DEVICE Vector<float, width> angles_at(const RopeArguments& arguments, const RopeTable& table,
                                              i64 batch, i64 row, int column) {
  const i64 start = batch * table.batch_stride + row * table.row_stride;
  if (arguments.half_tables) {
    const int half = arguments.rotary_dim / 2;
    column = interleaved ? column / 2 : column < half ? column : column - half;
    if constexpr (interleaved && width > 1) {
      const auto pairs = load_angles<T, width / 2>(table.data, start + column, arguments.table_type);
      Vector<float, width> doubled;
#pragma unroll
      for (int i = 0; i < width; ++i) doubled[i] = pairs[i / 2];
      return doubled;
    }
  }
  return load_angles<T, width>(table.data, start + column * (width > 1 ? 1 : table.column_stride),
                               arguments.table_type);
}

ONCEJIT_DEVICE i64 table_row(const RopeArguments& arguments, i64 batch, i64 token) {
  const RopeTable& positions = arguments.positions;
  if (positions.data == nullptr) return token;
  const i64 index = batch * positions.batch_stride + token * positions.row_stride;
  const i64 row = arguments.wide_positions ? static_cast<const i64*>(positions.data)[index]
                                           : static_cast<const i32*>(positions.data)[index];
  ONCEJIT_REQUIRE(row >= 0 && row < arguments.table_rows, "rope: a position lies outside cos and sin");
  return row;
}

template <class T, int width, int heads, bool interleaved>
ONCEJIT_DEVICE void rotate(const RopeArguments& arguments, Quotient place, int head_dim) {
  const Quotient in_token = divide(place.whole, arguments.groups);
  const auto [batch, token] = divide(in_token.whole, arguments.seq_len);
  const bool is_k = in_token.rest >= arguments.q.groups;
  const RopeOperand operand = is_k ? RopeOperand(arguments.k) : RopeOperand(arguments.q);
  const int first_head = static_cast<int>(in_token.rest) - (is_k ? arguments.q.groups : 0);

  // Columns past the rotary width are split in two halves as well, and copied.
  const int half = arguments.rotary_dim / 2;
  const int pair = static_cast<int>(place.rest) * width;
  const bool rotated = pair < half;
  if (!rotated && operand.in == operand.out) return;
  int columns[2] = {rotated ? pair : pair + half, pair + (rotated ? half : head_dim / 2)};
  if constexpr (interleaved && width == 1) columns[0] = 2 * pair, columns[1] = 2 * pair + 1;

  const auto offset = [&, batch = batch, token = token](const RopeStrides& strides, int head, int side) {
    return batch * strides.batch + token * strides.token + head * strides.head +
           columns[side] * (width > 1 ? 1 : strides.column);
  };

  // A thread's heads lie `groups` apart, so that neighbouring threads touch neighbouring memory.
  Vector<T, width> values[heads][2] = {};
#pragma unroll
  for (int i = 0; i < heads; ++i) {
    const int head = first_head + i * operand.groups;
    if (i > 0 && head >= operand.heads) continue;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      values[i][side] =
          load<T, width>(static_cast<const T*>(operand.in) + offset(operand.in_strides, head, side));
    }
  }

  if (rotated) {
    const i64 row = table_row(arguments, batch, token);
    Vector<float, width> cos[2], sin[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      cos[side] = angles_at<T, width, interleaved>(arguments, arguments.cos, batch, row, columns[side]);
      sin[side] = angles_at<T, width, interleaved>(arguments, arguments.sin, batch, row, columns[side]);
    }
#pragma unroll
    for (int j = 0; j < width; ++j) {
      // Where the pair's members sit when the two vectors are laid end to end.
      const int x_at = interleaved ? 2 * j : j;
      const int y_at = interleaved ? 2 * j + 1 : width + j;
      const auto at = [](auto& sides, int index) -> auto& { return sides[index / width][index % width]; };
      const float y_into_x = arguments.backward ? at(sin, y_at) : -at(sin, x_at);
      const float x_into_y = arguments.backward ? -at(sin, x_at) : at(sin, y_at);
#pragma unroll
      for (int i = 0; i < heads; ++i) {
        const float x = at(values[i], x_at);
        const float y = at(values[i], y_at);
        at(values[i], x_at) = fmaf(x, at(cos, x_at), y * y_into_x);
        at(values[i], y_at) = fmaf(y, at(cos, y_at), x * x_into_y);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < heads; ++i) {
    const int head = first_head + i * operand.groups;
    if (i > 0 && head >= operand.heads) continue;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      store(static_cast<T*>(operand.out) + offset(operand.out_strides, head, side), values[i][side]);
    }
  }
}

template <class T, int head_dim, bool interleaved, int block_size, int heads_per_group>
__global__ void __launch_bounds__(block_size) rope(const RopeArguments arguments) {
  const i64 thread = static_cast<i64>(blockIdx.x) * block_size + threadIdx.x;
  if (thread >= arguments.threads) return;
  if (!arguments.vectorized) {
    rotate<T, 1, portable::rope_general_heads, interleaved>(arguments, divide(thread, arguments.lanes),
                                                            arguments.head_dim);
  } else if constexpr (head_dim == 0) {
    rotate<T, vector_width<T>, heads_per_group, interleaved>(arguments, divide(thread, arguments.lanes),
                                                             arguments.head_dim);
  } else {
    constexpr int lanes = head_dim / 2 / vector_width<T>;
    rotate<T, vector_width<T>, heads_per_group, interleaved>(arguments, {thread / lanes, thread % lanes},
                                                             head_dim);
  }
}
