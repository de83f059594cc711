// The matrix instructions for the emulator, with the vendors' own layouts. Each lane spreads its registers
// into whole matrices, and then works out its part of the product.
#pragma once

#include <oncejit/warp.cuh>

namespace oncejit::detail {

/// a[i][k], and b[k][j] held as b[j][k].
struct Factors {
  float a[16][16];
  float b[16][16];

  static Factors& of_this_warp() {
    static Factors factors[1024 / warp_size];
    return factors[warp_id()];
  }

  float product(int i, int j) const {
    float sum = 0;
    for (int k = 0; k < 16; ++k) sum += a[i][k] * b[j][k];
    return sum;
  }
};

template <class Format>
float element_of(const u32* words, int index) {
  return Format::widen_half(words[index / 2], index % 2);
}

/// PTX's mma.m16n8k16.
template <class Format>
__noinline__ void mma_16x8x16(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  Factors& factors = Factors::of_this_warp();
  const int group = lane_id() / 4, column = lane_id() % 4 * 2;
  for (int i = 0; i < 8; ++i)
    factors.a[group + i / 2 % 2 * 8][column + i % 2 + i / 4 * 8] = element_of<Format>(a, i);
  for (int i = 0; i < 4; ++i) factors.b[group][column + i % 2 + i / 2 * 8] = element_of<Format>(b, i);
  __syncwarp();
  for (int i = 0; i < 4; ++i) d[i] += factors.product(group + i / 2 * 8, column + i % 2);
  __syncwarp();
}

/// CDNA's v_mfma_f32_16x16x16.
template <class Format>
__noinline__ void mfma_16x16x16(float (&d)[4], const u32 (&a)[2], const u32 (&b)[2]) {
  Factors& factors = Factors::of_this_warp();
  const int line = lane_id() % 16, first = lane_id() / 16 * 4;
  for (int i = 0; i < 4; ++i) {
    factors.a[line][first + i] = element_of<Format>(a, i);
    factors.b[line][first + i] = element_of<Format>(b, i);
  }
  __syncwarp();
  for (int i = 0; i < 4; ++i) d[i] += factors.product(first + i, line);
  __syncwarp();
}

/// RDNA3's v_wmma_f32_16x16x16 with 32 lanes.
template <class Format>
__noinline__ void wmma_16x16x16(float (&d)[8], const u32 (&a)[8], const u32 (&b)[8]) {
  Factors& factors = Factors::of_this_warp();
  const int line = lane_id() % 16, half = lane_id() / 16;
  for (int k = 0; k < 16 && half == 0; ++k) {
    factors.a[line][k] = element_of<Format>(a, k);
    factors.b[line][k] = element_of<Format>(b, k);
  }
  __syncwarp();
  for (int k = 0; k < 16; ++k) {
    if (__float_as_uint(factors.a[line][k]) != __float_as_uint(element_of<Format>(a, k)) ||
        __float_as_uint(factors.b[line][k]) != __float_as_uint(element_of<Format>(b, k))) {
      oncejit_emulator::fail("v_wmma needs lanes 16 to 31 to repeat the operands of lanes 0 to 15");
    }
  }
  for (int i = 0; i < 8; ++i) d[i] += factors.product(2 * i + half, line);
  __syncwarp();
}

}  // namespace oncejit::detail
