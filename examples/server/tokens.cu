// The server's own kernels, at the two ends of the model. Each gives a block to each row, and reads it once.
#include <oncejit/device.cuh>

#pragma oncejit kernel gather_rows
#pragma oncejit kernel pick_tokens

using namespace oncejit;

/// `out[i] = table[rows[i]]`, for rows of `width` 16-bit values of either dtype.
__global__ void gather_rows(void* out, const void* table, const int* rows, i64 width) {
  const u16* const from = static_cast<const u16*>(table) + rows[blockIdx.x] * width;
  u16* const to = static_cast<u16*>(out) + blockIdx.x * width;
  for (i64 column = threadIdx.x; column < width; column += blockDim.x) to[column] = from[column];
}

/// The first column that holds each row's largest logit. It is a valid token even in a row of NaN.
__global__ void __launch_bounds__(1024) pick_tokens(int* tokens, const float* logits, int vocabulary) {
  const float* const row = logits + static_cast<i64>(blockIdx.x) * vocabulary;
  float largest = __uint_as_float(0xff800000);  // minus infinity
  u32 token = 0;
#pragma unroll 16
  for (int column = threadIdx.x; column < vocabulary; column += blockDim.x) {
    const float logit = row[column];
    if (logit > largest) largest = logit, token = column;
  }

  // One integer orders by the logit and then by the lower column, so any order of merging gives the same.
  const u32 bits = __float_as_uint(largest);
  const u32 ordered = largest < 0 ? ~bits : bits | 0x80000000;
  const u64 rank = warp_reduce(static_cast<u64>(ordered) << 32 | ~token, Max());
  __shared__ u64 best;
  if (threadIdx.x == 0) best = 0;
  __syncthreads();
  if (lane_id() == 0) atomicMax(&best, rank);
  __syncthreads();
  if (threadIdx.x == 0) tokens[blockIdx.x] = ~static_cast<u32>(best);
}
