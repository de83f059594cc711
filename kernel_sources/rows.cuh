// What the kernels that work row by row share. Their blocks have a row's threads along x and rows along y.
#pragma once

#include <oncejit/device.cuh>

#include "row_arguments.hpp"

namespace oncejit {

using portable::Rows;
using portable::RowSpace;

ONCEJIT_DEVICE char* row_at(const RowSpace& space, const Rows& rows, u32 row) {
  char* start = rows.data;
#pragma unroll 1
  for (u32 dimension = 0; dimension < space.inner_dimensions; ++dimension) {
    const Quotient index = divide(row, space.sizes[dimension]);
    start += index.rest * rows.inner_strides[dimension];
    row = index.whole;
  }
  return start + row * rows.outer_stride;
}

/// A thread's vectors start at the columns `first`, `first + step`, ... that lie before `end`.
struct Columns {
  u32 first;
  u32 step;
  u32 end;

  ONCEJIT_DEVICE u32 of(int vector) const { return first + vector * step; }
};

/// A thread's share of a row, in registers. It holds the same columns whether or not the layout allows vectors,
/// so sums over a row run in one order, and give the same bits, for every layout.
template <class T, int count, int width = vector_width<T>>
struct Tile {
  Vector<T, width> vectors[count];

  ONCEJIT_DEVICE Vector<T, width>& operator[](int index) { return vectors[index]; }

  /// Columns past the end read as `filler`.
  ONCEJIT_DEVICE void load(const Rows& rows, const char* row, const Columns& columns, float filler = 0) {
    if (rows.vectorized) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
#pragma unroll
        for (int j = 0; j < width; j += 2) vectors[i].set_two(j, filler, filler);
        if (columns.of(i) < columns.end) vectors[i] = oncejit::load<T, width>(reinterpret_cast<const T*>(row) + columns.of(i));
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const char* place = row + columns.of(i) * rows.column_stride;
      T values[width];
#pragma unroll
      for (int j = 0; j < width; ++j, place += rows.column_stride) {
        values[j] = columns.of(i) + j < columns.end ? *reinterpret_cast<const T*>(place) : T(filler);
      }
      memcpy(&vectors[i], values, sizeof values);
    }
  }

  ONCEJIT_DEVICE void store(const Rows& rows, char* row, const Columns& columns) const {
    if (rows.vectorized) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (columns.of(i) < columns.end) oncejit::store(reinterpret_cast<T*>(row) + columns.of(i), vectors[i]);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      char* place = row + columns.of(i) * rows.column_stride;
      T values[width];
      memcpy(values, &vectors[i], sizeof values);
#pragma unroll
      for (int j = 0; j < width; ++j, place += rows.column_stride) {
        if (columns.of(i) + j < columns.end) *reinterpret_cast<T*>(place) = values[j];
      }
    }
  }

  static ONCEJIT_DEVICE void prefetch(const Rows& rows, const char* row, const Columns& columns) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (rows.vectorized && columns.of(i) < columns.end) oncejit::prefetch(reinterpret_cast<const T*>(row) + columns.of(i));
    }
  }
};

/// Combines each of `values` over the threads of a row, in a fixed order. `blockDim.x` is a power of two or a
/// multiple of 64. Every thread of the block calls it, and two calls in a row give different values of `turn`,
/// 0 and 1, which saves a barrier.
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
  for (int i = 0; i < count; ++i) values[i] = warp < warps ? partial[turn][i][threadIdx.y * warps + warp] : neutral;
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
