// What the kernels that work row by row share. Their blocks have a row's threads along x and rows along y.
#pragma once

#include <oncejit/device.cuh>

#include "row_arguments.hpp"

namespace oncejit {

using portable::Rows;
using portable::RowSpace;

struct Row {
  char* start;
  i64 column_stride;
  bool vectorized;
};

ONCEJIT_DEVICE Row plain_row(const Rows& rows, u32 row = 0) {
  return {rows.data + row * rows.outer_stride, rows.column_stride, rows.vectorized};
}

ONCEJIT_DEVICE Row row_at(const RowSpace& space, const Rows& rows, u32 row) {
  i64 offset = 0;
#pragma unroll 1
  for (u32 dimension = 0; dimension < space.inner_dimensions; ++dimension) {
    const Quotient index = divide(row, space.sizes[dimension]);
    offset += index.rest * rows.inner_strides[dimension];
    row = index.whole;
  }
  Row found = plain_row(rows, row);
  found.start += offset;
  return found;
}

/// A thread's vectors start at the columns `first`, `first + step`, ... that lie before `end`. Where a row is
/// not vectorized, `first` may also be a little below zero.
struct Columns {
  u32 first;
  u32 step;
  u32 end;

  ONCEJIT_DEVICE u32 of(int vector) const { return first + vector * step; }
};

/// A thread's share of a row, in registers. It holds the same columns whether or not the layout allows
/// vectors, so sums over a row run in one order, and give the same bits, for every layout.
template <class T, int count, int width = vector_width<T>>
struct Tile {
  Vector<T, width> vectors[count];

  ONCEJIT_DEVICE Vector<T, width>& operator[](int index) { return vectors[index]; }

  /// Columns past the end read as `filler`.
  ONCEJIT_DEVICE void load(const Row& row, const Columns& columns, float filler = 0) {
#pragma unroll
    for (int i = 0; i < count; ++i) fill(i, filler);
    if (row.vectorized) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (columns.of(i) >= columns.end) continue;
        vectors[i] = oncejit::load<T, width>(reinterpret_cast<const T*>(row.start) + columns.of(i));
        keep_whole();
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const char* place = row.start + static_cast<int>(columns.of(i)) * row.column_stride;
      T values[width];
#pragma unroll
      for (int j = 0; j < width; ++j, place += row.column_stride) {
        values[j] = columns.of(i) + j < columns.end ? *reinterpret_cast<const T*>(place) : T(filler);
      }
      move_down();
      memcpy(&vectors[count - 1], values, sizeof values);
    }
  }

  /// The same, but a row that is only off alignment has all its loads on their way at once. That takes
  /// registers and compile time.
  ONCEJIT_DEVICE void load_eagerly(const Row& row, const Columns& columns, float filler = 0) {
    const bool whole_vectors = columns.first < columns.end && ((columns.end - columns.first) % width == 0 ||
                                                               columns.of(count - 1) + width <= columns.end);
    if (row.vectorized || row.column_stride != sizeof(T) || !whole_vectors) return load(row, columns, filler);
    // A vector past the end is read as the first, since a branch would make each load wait for the last.
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const u32 column = opaque(columns.of(i) < columns.end ? columns.of(i) : columns.first);
      vectors[i] = load_unaligned<T, width>(reinterpret_cast<const T*>(row.start) + column);
    }
#pragma unroll
    for (int i = 1; i < count; ++i) {
      if (columns.of(i) >= columns.end) fill(i, filler);
    }
  }

  ONCEJIT_DEVICE void store(const Row& row, const Columns& columns) {
    if (row.vectorized) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (columns.of(i) >= columns.end) continue;
        oncejit::store(reinterpret_cast<T*>(row.start) + columns.of(i), vectors[i]);
        keep_whole();
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      char* place = row.start + static_cast<int>(columns.of(i)) * row.column_stride;
      const Vector<T, width> first = vectors[0];
      T values[width];
      memcpy(values, &first, sizeof values);
#pragma unroll
      for (int j = 0; j < width; ++j, place += row.column_stride) {
        if (columns.of(i) + j < columns.end) *reinterpret_cast<T*>(place) = values[j];
      }
      move_down();
      vectors[count - 1] = first;
    }
  }

  /// A prefetch of an address that is not mapped is no fault, but takes microseconds.
  static ONCEJIT_DEVICE void prefetch(const Row& row, const Columns& columns) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (row.column_stride == sizeof(T) && columns.of(i) < columns.end)
        oncejit::prefetch(reinterpret_cast<const T*>(row.start) + columns.of(i));
    }
  }

 private:
  ONCEJIT_DEVICE void fill(int vector, float filler) {
#pragma unroll
    for (int i = 0; i < width; i += 2) vectors[vector].set_two(i, filler, filler);
  }

  /// With one vector of floats both paths end alike, and AMD's compiler would merge their last accesses,
  /// which cuts the vector in two. It moves nothing past this.
  static ONCEJIT_DEVICE void keep_whole() {
    if constexpr (count == 1 && sizeof(T) == 4) asm volatile("");
  }

  /// Registers cannot be indexed, so a loop that is kept small passes the vectors through one end.
  ONCEJIT_DEVICE void move_down() {
#pragma unroll
    for (int i = 0; i + 1 < count; ++i) vectors[i] = vectors[i + 1];
  }
};

/// Combines each of `values` over the threads of a row, in a fixed order. `blockDim.x` is a power of two or a
/// multiple of 64. Every thread of the block calls it, and two calls in a row give different values of
/// `turn`, 0 and 1, which saves a barrier.
template <int count, class Combine>
ONCEJIT_DEVICE void reduce_row(float (&values)[count], Combine combine, float neutral, int turn) {
  const auto across_lanes = [&](u32 lanes) {
#pragma unroll 1
    for (u32 mask = 1; mask < lanes; mask *= 2) {
#pragma unroll
      for (int i = 0; i < count; ++i) values[i] = combine(values[i], shuffle_xor(values[i], mask));
    }
  };
  across_lanes(min(blockDim.x, static_cast<u32>(warp_size)));
  if (blockDim.x <= warp_size) return;

  __shared__ float partial[2][count][1024 / warp_size];
  const u32 warps = blockDim.x / warp_size;
  const u32 lanes = 1U << (32 - __clz(warps - 1));
  const u32 warp = lane_id() & (lanes - 1);
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if (lane_id() == 0) partial[turn][i][warp_id()] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < count; ++i)
    values[i] = warp < warps ? partial[turn][i][threadIdx.y * warps + warp] : neutral;
  across_lanes(lanes);
}

// The hardware's approximations are good to a few parts in 10^7, which only a result kept in float can show.
template <class T>
ONCEJIT_DEVICE float exp_for(float value) {
  return sizeof(T) == 4 ? expf(value) : quick_exp(value);
}

template <class T>
ONCEJIT_DEVICE float inverse_for(float value) {
  return sizeof(T) == 4 ? 1 / value : quick_inverse(value);
}

}  // namespace oncejit
