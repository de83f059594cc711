// Work among the lanes of a warp and the threads of a block. A warp has 32 lanes on NVIDIA and RDNA parts
// and 64 on CDNA parts, so use `warp_size`. Every lane of the warp must reach each call.
#pragma once

#include <oncejit/types.cuh>

namespace oncejit {

#if defined(ONCEJIT_EMULATOR)
constexpr int warp_size = ONCEJIT_EMULATOR;
#elif defined(ONCEJIT_HIP) && defined(__GFX9__)
constexpr int warp_size = 64;
#else
constexpr int warp_size = 32;
#endif

/// A template whose blocks have threads only along x may define ONCEJIT_FLAT_BLOCKS first, which saves
/// registers.
ONCEJIT_DEVICE int thread_in_block() {
#if defined(ONCEJIT_FLAT_BLOCKS)
  return threadIdx.x;
#else
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
#endif
}
ONCEJIT_DEVICE int lane_id() { return static_cast<u32>(thread_in_block()) % warp_size; }
ONCEJIT_DEVICE int warp_id() { return static_cast<u32>(thread_in_block()) / warp_size; }

/// The value that lane `source` gave. `T` is an integer or floating-point type of 4 or 8 bytes.
template <class T>
ONCEJIT_DEVICE T shuffle(T value, int source) {
#if defined(ONCEJIT_CUDA)
  return __shfl_sync(0xffffffff, value, source);
#else
  return __shfl(value, source);
#endif
}

/// The value that lane `lane_id() ^ mask` gave.
template <class T>
ONCEJIT_DEVICE T shuffle_xor(T value, int mask) {
#if defined(ONCEJIT_CUDA)
  return __shfl_xor_sync(0xffffffff, value, mask);
#else
  return __shfl_xor(value, mask);
#endif
}

struct Sum {
  template <class T>
  ONCEJIT_DEVICE T operator()(T left, T right) const {
    return left + right;
  }
};

struct Max {
  template <class T>
  ONCEJIT_DEVICE T operator()(T left, T right) const {
    return max(left, right);
  }
};

/// Combines the values of each run of `lanes` lanes, a power of two, and gives the result to all of them.
template <int lanes = warp_size, class T, class Combine>
ONCEJIT_DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int mask = lanes / 2; mask > 0; mask /= 2) value = combine(value, shuffle_xor(value, mask));
  return value;
}

/// Combines the values of a block of `block_size` threads, a multiple of 64, in a fixed order, and gives the
/// result to all of them. It is a barrier.
template <int block_size, class T, class Combine>
ONCEJIT_DEVICE T block_reduce(T value, Combine combine) {
  static_assert(block_size % 64 == 0, "the block must hold whole warps on every GPU");
  constexpr int warps = block_size / warp_size;
  __shared__ T partial[warps];
  value = warp_reduce(value, combine);
  __syncthreads();  // an earlier call may still be reading `partial`
  if (lane_id() == 0) partial[warp_id()] = value;
  __syncthreads();
  value = partial[0];
#pragma unroll
  for (int warp = 1; warp < warps; ++warp) value = combine(value, partial[warp]);
  return value;
}

}  // namespace oncejit
