// RMSNorm: out = x / sqrt(mean(x^2) + eps) * weight, of x or of x + residual, and its gradients.
//
// A row's threads hold it in registers between summing and scaling, so it is read once, and memory bandwidth
// bounds the speed. Narrow rows share a warp and wide ones take a block. A row too wide for a block's
// registers is cut in tiles and read twice. How a row is summed depends on its width alone.
#include "rms_norm_arguments.hpp"
#include "rows.cuh"

// clang-format off
#pragma oncejit kernel rms_norm rms_norm_backward rms_norm_weight_gradient
#pragma oncejit specialize T: f16 bf16 f32
#pragma oncejit specialize Weight: f16 bf16 f32
// clang-format on

using namespace oncejit;
using portable::RmsNormBackward;
using portable::RmsNormCommon;
using portable::RmsNormForward;

template <class T, int vectors>
ONCEJIT_DEVICE Columns columns_of(u32 tile, u32 end) {
  const u32 step = blockDim.x * vector_width<T>;
  return {tile * vectors * step + threadIdx.x * vector_width<T>, step, end};
}

// With no weight it reads zeros, and the host sets the offset to 1.
template <class T, class Weight, int vectors>
ONCEJIT_DEVICE auto load_weight(const RmsNormCommon& common, Columns columns) {
  Tile<Weight, vectors, vector_width<T>> weight;
  if (common.weight.data == nullptr) columns.end = 0;
  weight.load(plain_row(common.weight), columns);
  return weight;
}

ONCEJIT_DEVICE float inverse_rms(const RmsNormCommon& common, float squares) {
  return rsqrtf(fmaf(squares, common.inverse_width, common.eps));
}

template <class T, class Weight>
__global__ void __launch_bounds__(1024) rms_norm(const __grid_constant__ RmsNormForward arguments) {
  constexpr int vectors = portable::rms_norm_vectors;
  constexpr int width = vector_width<T>;
  const RmsNormCommon& common = arguments.common;
  const u32 row = blockIdx.x * blockDim.y + threadIdx.y;
  const u32 end = row < common.space.count ? common.space.width : 0;
  const Row x_row = row_at(common.space, common.x, row);
  const bool adds = arguments.residual.data != nullptr;
  Tile<T, vectors>::prefetch(x_row, columns_of<T, vectors>(0, end));
  wait_for_previous_kernel();
  release_next_kernel();

  // The first pass sums the squares. The second walks back from the last tile, which is still in registers.
  float sums[1] = {0};
  float scale = 0;
#pragma unroll 1
  for (u32 step = 0; step < 2 * common.tiles - 1; ++step) {
    const bool summing = step < common.tiles;
    const Columns columns = columns_of<T, vectors>(summing ? step : 2 * common.tiles - 2 - step, end);
    Tile<T, vectors> x;
    x.load_eagerly(adds && !summing ? row_at(common.space, arguments.sum, row) : x_row, columns);

    if (adds && summing) {
      Tile<T, vectors> residual;
      residual.load_eagerly(row_at(common.space, arguments.residual, row), columns);
#pragma unroll
      for (int i = 0; i < vectors; ++i) {
#pragma unroll
        for (int j = 0; j < width; j += 2)
          x[i].set_two(j, x[i][j] + residual[i][j], x[i][j + 1] + residual[i][j + 1]);
      }
      x.store(row_at(common.space, arguments.sum, row), columns);
    }
#pragma unroll
    for (int i = 0; i < vectors * width; ++i)
      sums[0] = fmaf(x[i / width][i % width], x[i / width][i % width], sums[0]);
    if (step + 1 < common.tiles) continue;
    auto weight = load_weight<T, Weight, vectors>(common, columns);
    if (summing) {
      reduce_row(sums, Sum(), 0, 0);
      scale = inverse_rms(common, sums[0]);
    }

#pragma unroll
    for (int i = 0; i < vectors; ++i) {
#pragma unroll
      for (int j = 0; j < width; j += 2) {
        float first = x[i][j] * scale, second = x[i][j + 1] * scale;
        if (arguments.round_before_weight) {
          x[i].set_two(j, first, second);
          first = x[i][j], second = x[i][j + 1];
        }
        x[i].set_two(j, first * (weight[i][j] + common.weight_offset),
                     second * (weight[i][j + 1] + common.weight_offset));
      }
    }
    x.store(row_at(common.space, arguments.out, row), columns);
  }
}

// Adds up the block's rows of the weight's gradient, and writes them as the block's part.
template <int vectors, int width>
ONCEJIT_DEVICE void write_weight_part(const RmsNormBackward& arguments, const float (&sums)[vectors][width]) {
  __shared__ float staged[1024 * width];
  const u32 step = blockDim.x * width;
  const u32 columns = arguments.common.space.width;
#pragma unroll
  for (int i = 0; i < vectors; ++i) {
    __syncthreads();
#pragma unroll
    for (int j = 0; j < width; ++j) staged[thread_in_block() * width + j] = sums[i][j];
    __syncthreads();
    const u32 first = (blockIdx.y * vectors + i) * step;
#pragma unroll 1
    for (u32 column = thread_in_block(); column < step && first + column < columns;
         column += blockDim.x * blockDim.y) {
      float total = 0;
#pragma unroll 8
      for (u32 y = 0; y < blockDim.y; ++y) total += staged[y * step + column];
      arguments.weight_parts[static_cast<u64>(blockIdx.x) * columns + first + column] = total;
    }
  }
}

// With g = out_gradient * weight and n the normalized row, x_gradient = (g - n mean(g n)) / rms. Blocks stay
// resident and take rows in turn, so that each sums the weight's gradient in registers. blockIdx.y is the
// tile.
template <class T, class Weight>
__global__ void __launch_bounds__(1024) rms_norm_backward(const __grid_constant__ RmsNormBackward arguments) {
  constexpr int vectors = portable::rms_norm_backward_vectors;
  constexpr int width = vector_width<T>;
  const RmsNormCommon& common = arguments.common;
  const RowSpace& space = common.space;
  if (const u32 row = blockIdx.x * blockDim.y + threadIdx.y; row < space.count) {
    const Columns columns = columns_of<T, vectors>(blockIdx.y, space.width);
    Tile<T, vectors>::prefetch(row_at(space, common.x, row), columns);
  }
  wait_for_previous_kernel();
  release_next_kernel();

  float weight_sums[vectors][width] = {};
  const u32 rows_at_once = gridDim.x * blockDim.y;
  int turn = 0;
#pragma unroll 1
  for (u32 first_row = blockIdx.x * blockDim.y; first_row < space.count;
       first_row += rows_at_once, turn ^= 1) {
    const u32 row = first_row + threadIdx.y;
    // With 64 lanes there are too few registers to keep every column's address across the loop.
    const u32 own_tile = warp_size == 64 ? opaque(blockIdx.y) : blockIdx.y;
    const Columns columns = columns_of<T, vectors>(own_tile, row < space.count ? space.width : 0);
    Tile<T, vectors> x, upstream, result;
    x.load(row_at(space, common.x, row), columns);
    upstream.load(row_at(space, arguments.out_gradient, row), columns);
    auto weight = load_weight<T, Weight, vectors>(common, columns);
    const bool adds = arguments.sum_gradient.data != nullptr && !arguments.only_sums;
    result.load(row_at(space, arguments.sum_gradient, row),
                {columns.first, columns.step, adds ? columns.end : 0});
    if (const u32 next = row + rows_at_once; arguments.looks_ahead && next < space.count) {
      Tile<T, vectors>::prefetch(row_at(space, common.x, next), columns);
      Tile<T, vectors>::prefetch(row_at(space, arguments.out_gradient, next), columns);
    }
    const auto weighted = [&](int i, int j) {
      return upstream[i][j] * (weight[i][j] + common.weight_offset);
    };

    float sums[2] = {};
    float* tile_sums = arguments.tile_sums + static_cast<u64>(row) * common.tiles * 2;
    if (common.tiles == 1 || arguments.only_sums) {
#pragma unroll
      for (int i = 0; i < vectors; ++i) {
#pragma unroll
        for (int j = 0; j < width; ++j) {
          sums[0] = fmaf(x[i][j], x[i][j], sums[0]);
          sums[1] = fmaf(x[i][j], weighted(i, j), sums[1]);
        }
      }
    } else {
#pragma unroll 1
      for (u32 tile = threadIdx.x; tile < common.tiles; tile += blockDim.x) {
        sums[0] += tile_sums[2 * tile];
        sums[1] += tile_sums[2 * tile + 1];
      }
    }
    reduce_row(sums, Sum(), 0, turn);
    if (arguments.only_sums) {
      if (threadIdx.x == 0) tile_sums[2 * blockIdx.y] = sums[0], tile_sums[2 * blockIdx.y + 1] = sums[1];
      continue;
    }
    if (row >= space.count) continue;

    weight = load_weight<T, Weight, vectors>(common, columns);  // again, from L1: holding it would spill
    const float scale = inverse_rms(common, sums[0]);
    const float along = sums[1] * scale * common.inverse_width;
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
#pragma unroll
      for (int j = 0; j < width; j += 2) {
        float gradients[2];
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          const float normalized = x[i][j + k] * scale;
          weight_sums[i][j + k] = fmaf(upstream[i][j + k], normalized, weight_sums[i][j + k]);
          gradients[k] = fmaf(fmaf(-normalized, along, weighted(i, j + k)), scale, result[i][j + k]);
        }
        result[i].set_two(j, gradients[0], gradients[1]);
      }
    }
    result.store(row_at(space, arguments.x_gradient, row), columns);
  }
  if (arguments.weight_parts != nullptr && !arguments.only_sums) write_weight_part(arguments, weight_sums);
}

// Adds up the blocks' parts. A block is 32 columns by 32 parts.
template <class T, class Weight>
__global__ void __launch_bounds__(1024)
    rms_norm_weight_gradient(const float* parts, u32 part_count, u32 width, Weight* gradient, i64 stride) {
  __shared__ float staged[32][32];
  const u32 column = blockIdx.x * 32 + threadIdx.x;
  wait_for_previous_kernel();
  release_next_kernel();

  float total = 0;
  for (u32 first = threadIdx.y; first < part_count && column < width; first += 32 * 10) {
    float values[10];  // loaded together, since nothing else here hides their latency
#pragma unroll
    for (u32 i = 0; i < 10; ++i)
      values[i] = first + 32 * i < part_count ? parts[static_cast<u64>(first + 32 * i) * width + column] : 0;
#pragma unroll
    for (u32 i = 0; i < 10; ++i) total += values[i];
  }
  staged[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y != 0 || column >= width) return;
#pragma unroll
  for (int y = 1; y < 32; ++y) total += staged[y][threadIdx.x];
  gradient[column * stride] = total;
}
