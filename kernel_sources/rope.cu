// Rotary position embedding of q and k. Each pair (x, y) of a head becomes
//   (x cos - y sin, y cos + x sin),
// in float, rounded once. Backward applies the transpose, so it is right for any tables, scaled ones too.
//
// A thread takes two 16-byte vectors of a head, half the rotary width apart, and does so for a group of heads
// of one token with a single load of cos and sin. Where the layout allows no vectors it takes single pairs.
// Every element is read once and written once, so memory bandwidth bounds the speed. Compile time follows the
// number of instructions, which is why indices have 32 bits and the two paths share all that they can.
#include <oncejit/device.cuh>

#include "rope_arguments.hpp"

// clang-format off
#pragma oncejit kernel rope
#pragma oncejit specialize T: f16 bf16 f32
#pragma oncejit specialize head_dim: 64 128 256 0  // 0: read it at launch
#pragma oncejit specialize interleaved: false true
#pragma oncejit specialize block_size: 256 128 512 tunable
#pragma oncejit specialize heads_per_group: 1 2 4 tunable
// clang-format on

using namespace oncejit;
using portable::RopeArguments;
using portable::RopeOperand;
using portable::RopeRows;

// One thread's rows: a group of heads of one token, and that token's angles.
struct Rows {
  const RopeOperand& operand;
  u32 head;  // the first; the others lie `operand.groups` apart, so that neighbours touch neighbouring memory
  const char* in;
  char* out;
  const char* cos;
  const char* sin;
};

// One thread's columns, from the pair that it starts at. The transpose of the rotation is the rotation of
// (y, x), so backward costs nothing: it swaps the columns of the values and of cos, but not those of sin.
struct Columns {
  bool rotated;  // those past the rotary width are split in two halves as well, and copied
  u32 x, y;
  u32 x_cos, y_cos, x_sin, y_sin;

  ONCEJIT_DEVICE Columns(const RopeArguments& arguments, u32 pair, u32 pairs, bool adjacent, bool swapped) {
    const u32 half = arguments.rotated_pairs;
    rotated = pair < half;
    const u32 first = adjacent ? 2 * pair : pair + (rotated ? 0 : half);
    const u32 second = adjacent ? first + 1 : pair + (rotated ? half : pairs);
    x = swapped ? second : first;
    y = swapped ? first : second;
    const bool shared = arguments.half_tables;
    x_cos = shared ? pair : x;
    y_cos = shared ? pair : y;
    x_sin = shared ? pair : first;
    y_sin = shared ? pair : second;
  }
};

struct Angles {
  float x_cos, y_cos, x_sin, y_sin;

  ONCEJIT_DEVICE float new_x(float x, float y) const { return fmaf(x, x_cos, -y * x_sin); }
  ONCEJIT_DEVICE float new_y(float x, float y) const { return fmaf(y, y_cos, x * y_sin); }
};

ONCEJIT_DEVICE char* row_of(const RopeRows& rows, u32 batch, u32 row) {
  return rows.data + batch * rows.batch_stride + row * rows.row_stride;
}

ONCEJIT_DEVICE Rows rows_of(const RopeArguments& arguments, u32 group_number, u32 lane) {
  const Quotient group = divide(group_number, arguments.groups);
  const auto [batch, token] = divide(arguments.first_token + group.whole, arguments.seq_len);
  const bool is_k = group.rest >= arguments.operands[0].groups;
  const RopeOperand& operand = arguments.operands[is_k];
  const u32 head = group.rest - (is_k ? arguments.operands[0].groups : 0);

  const char* in = row_of(operand.in, batch, token) + head * operand.in.head_stride;
  // All up to here overlaps the end of the previous kernel, and so does the start of this one's reading.
  if (arguments.vectorized) prefetch(in + lane * 32);
  wait_for_previous_kernel();
  release_next_kernel();

  u32 row = token;
  if (arguments.positions.data != nullptr) {
    const auto* words = reinterpret_cast<const u32*>(row_of(arguments.positions, batch, token));
    row = words[0];
    ONCEJIT_REQUIRE(row < arguments.table_rows && !(arguments.wide_positions && words[1] != 0),
                    "rope: a position lies outside cos and sin");
  }
  return {operand,
          head,
          in,
          row_of(operand.out, batch, token) + head * operand.out.head_stride,
          row_of(arguments.cos, batch, row),
          row_of(arguments.sin, batch, row)};
}

// The angles of `width` pairs: those of the two vectors side by side, or those within each in turn.
template <class Table, int width, bool interleaved>
ONCEJIT_DEVICE void load_angles(const RopeArguments& arguments, const Rows& rows, const Columns& columns,
                                Angles (&angles)[width]) {
  const auto* cos = reinterpret_cast<const Table*>(rows.cos);
  const auto* sin = reinterpret_cast<const Table*>(rows.sin);
  if constexpr (!interleaved) {
    const auto x_cos = load<Table, width>(cos + columns.x_cos),
               y_cos = load<Table, width>(cos + columns.y_cos);
    const auto x_sin = load<Table, width>(sin + columns.x_sin),
               y_sin = load<Table, width>(sin + columns.y_sin);
#pragma unroll
    for (int i = 0; i < width; ++i) angles[i] = {x_cos[i], y_cos[i], x_sin[i], y_sin[i]};
  } else if (arguments.half_tables) {
    constexpr int count = width / 2;
    const auto cos0 = load<Table, count>(cos + columns.x / 2), cos1 = load<Table, count>(cos + columns.y / 2);
    const auto sin0 = load<Table, count>(sin + columns.x / 2), sin1 = load<Table, count>(sin + columns.y / 2);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      angles[i] = {cos0[i], cos0[i], sin0[i], sin0[i]};
      angles[count + i] = {cos1[i], cos1[i], sin1[i], sin1[i]};
    }
  } else {
    const auto cos0 = load<Table, width>(cos + columns.x), cos1 = load<Table, width>(cos + columns.y);
    const auto sin0 = load<Table, width>(sin + columns.x), sin1 = load<Table, width>(sin + columns.y);
#pragma unroll
    for (int i = 0; i < width; i += 2) {
      angles[i / 2] = {cos0[i], cos0[i + 1], sin0[i], sin0[i + 1]};
      angles[(width + i) / 2] = {cos1[i], cos1[i + 1], sin1[i], sin1[i + 1]};
    }
  }
}

// The tables are of T or of float here; any other type takes the general path.
template <class T, int heads, bool interleaved>
ONCEJIT_DEVICE void rotate_vectors(const RopeArguments& arguments, const Rows& rows, u32 lane, u32 pairs) {
  constexpr int width = vector_width<T>;
  const RopeOperand& operand = rows.operand;
  const Columns columns(arguments, lane * width, pairs, false, !interleaved && arguments.backward);

  // A head that does not exist is read as the one before it, and not written.
  Vector<T> x[heads], y[heads];
  const char* in = rows.in;
#pragma unroll
  for (int i = 0; i < heads; ++i) {
    if (i > 0 && rows.head + i * operand.groups < operand.heads)
      in += operand.groups * operand.in.head_stride;
    const T* head = reinterpret_cast<const T*>(in);
    if (arguments.inputs_aligned) {
      x[i] = load(head + columns.x), y[i] = load(head + columns.y);
    } else {
      x[i] = load_unaligned(head + columns.x), y[i] = load_unaligned(head + columns.y);
    }
  }

  if (columns.rotated) {
    Angles angles[width];
    if (sizeof(T) == 4 || arguments.table_type == portable::FloatType::f32) {
      load_angles<float, width, interleaved>(arguments, rows, columns, angles);
    } else {
      load_angles<T, width, interleaved>(arguments, rows, columns, angles);
    }
#pragma unroll
    for (int j = 0; j < width; j += 2) {
      Angles a = angles[interleaved ? j / 2 : j], b = angles[interleaved ? (width + j) / 2 : j + 1];
      if (interleaved && arguments.backward) {
        a = {a.x_cos, a.y_cos, -a.y_sin, -a.x_sin};
        b = {b.x_cos, b.y_cos, -b.y_sin, -b.x_sin};
      }
#pragma unroll
      for (int i = 0; i < heads; ++i) {
        const float x0 = x[i][j], x1 = x[i][j + 1], y0 = y[i][j], y1 = y[i][j + 1];
        if constexpr (interleaved) {
          x[i].set_two(j, a.new_x(x0, x1), a.new_y(x0, x1));
          y[i].set_two(j, b.new_x(y0, y1), b.new_y(y0, y1));
        } else {
          x[i].set_two(j, a.new_x(x0, y0), b.new_x(x1, y1));
          y[i].set_two(j, a.new_y(x0, y0), b.new_y(x1, y1));
        }
      }
    }
  }

  char* out = rows.out;
#pragma unroll
  for (int i = 0; i < heads; ++i) {
    if (i > 0 && rows.head + i * operand.groups >= operand.heads) return;
    if (i > 0) out += operand.groups * operand.out.head_stride;
    store(reinterpret_cast<T*>(out) + columns.x, x[i]);
    store(reinterpret_cast<T*>(out) + columns.y, y[i]);
  }
}

template <class T, bool interleaved>
ONCEJIT_DEVICE void rotate_pairs(const RopeArguments& arguments, const Rows& rows, u32 lane, u32 pairs) {
  const RopeOperand& operand = rows.operand;
  const Columns columns(arguments, lane, pairs, interleaved, arguments.backward);
  // Two 16-bit elements at a time are too few to keep the memory busy.
  const char* in = rows.in + columns.x * operand.in.column_stride;
  const char* ahead = rows.in + (lane % 2 == 0 ? columns.x : columns.y) * operand.in.column_stride;
#pragma unroll 1
  for (u32 head = rows.head; sizeof(T) == 2 && head < operand.heads; head += operand.groups) {
    prefetch(ahead);
    ahead += operand.groups * operand.in.head_stride;
  }

  Angles angles{};
  if (columns.rotated) {
    angles = {read_float(rows.cos + columns.x_cos * arguments.cos.column_stride, arguments.table_type),
              read_float(rows.cos + columns.y_cos * arguments.cos.column_stride, arguments.table_type),
              read_float(rows.sin + columns.x_sin * arguments.sin.column_stride, arguments.table_type),
              read_float(rows.sin + columns.y_sin * arguments.sin.column_stride, arguments.table_type)};
  }

  char* out = rows.out + columns.x * operand.out.column_stride;
  const int to_y = static_cast<int>(columns.y - columns.x);
#pragma unroll 1
  for (u32 head = rows.head; head < operand.heads; head += operand.groups) {
    const T x = *reinterpret_cast<const T*>(in);
    const T y = *reinterpret_cast<const T*>(in + to_y * operand.in.column_stride);
    *reinterpret_cast<T*>(out) = columns.rotated ? T(angles.new_x(x, y)) : x;
    *reinterpret_cast<T*>(out + to_y * operand.out.column_stride) =
        columns.rotated ? T(angles.new_y(x, y)) : y;
    in += operand.groups * operand.in.head_stride;
    out += operand.groups * operand.out.head_stride;
  }
}

template <class T, int head_dim, bool interleaved, int block_size, int heads_per_group>
__global__ void __launch_bounds__(block_size) rope(const __grid_constant__ RopeArguments arguments) {
  const u32 thread = blockIdx.x * block_size + threadIdx.x;
  if (thread >= arguments.threads) return;
  const auto [group, lane] = divide(thread, arguments.lanes);
  const Rows rows = rows_of(arguments, group, lane);
  const u32 pairs = head_dim > 0 ? head_dim / 2 : arguments.pairs;
  if (arguments.vectorized) {
    rotate_vectors<T, heads_per_group, interleaved>(arguments, rows, lane, pairs);
  } else {
    rotate_pairs<T, interleaved>(arguments, rows, lane, pairs);
  }
}
