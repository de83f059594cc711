// Products of 16 x 16 tiles on the matrix units: mma on NVIDIA, MFMA on CDNA and WMMA on RDNA3.
//
// A warp holds a tile together. A lane has a few of its lines, and the same few positions of each. Operands
// and sums share that layout, so one product's result is the next one's operand with no exchange among lanes.
#pragma once

#include <oncejit/device.cuh>
#include <oncejit/matrix_instructions.cuh>

namespace oncejit::tile {

constexpr int size = 16;

#if defined(ONCEJIT_MMA)
constexpr int line_lanes = 8;
#else
constexpr int line_lanes = 16;
#endif
/// The lanes that share a line.
constexpr int position_lanes = warp_size / line_lanes;
/// What one lane holds.
constexpr int lines = size / line_lanes;
constexpr int positions = size / position_lanes;

#if defined(ONCEJIT_MMA)
ONCEJIT_DEVICE int line_lane() { return lane_id() / position_lanes; }
ONCEJIT_DEVICE int position_lane() { return lane_id() % position_lanes; }
#else
// AMD's compiler would keep all that follows from these in registers, to the point of spilling.
ONCEJIT_DEVICE int line_lane() { return opaque(lane_id()) % line_lanes; }
ONCEJIT_DEVICE int position_lane() { return opaque(lane_id()) % warp_size / line_lanes; }
#endif

/// The number in the tile of this lane's line or position `index`.
ONCEJIT_DEVICE int line(int index) { return line_lane() + index * line_lanes; }
ONCEJIT_DEVICE int position(int index) {
#if defined(ONCEJIT_MMA)
  return 2 * position_lane() + index % 2 + index / 2 * 8;
#elif defined(ONCEJIT_MFMA)
  return 4 * position_lane() + index;
#else
  return position_lane() + 2 * index;
#endif
}

/// Combines the values of the lanes that share a line, and gives the result to all of them.
template <class T, class Combine>
ONCEJIT_DEVICE T reduce_line(T value, Combine combine) {
#if defined(ONCEJIT_MMA)
  return warp_reduce<position_lanes>(value, combine);
#else
#pragma unroll
  for (int mask = line_lanes; mask < warp_size; mask *= 2) value = combine(value, shuffle_xor(value, mask));
  return value;
#endif
}

template <class T>
struct Operand;

/// Of f16 or bf16. `pairs[p][l]` holds this lane's positions 2p and 2p + 1 of its line l, low half first.
template <class Format>
struct alignas(lines * positions * 2) Operand<Float16<Format>> {
  u32 pairs[positions / 2][lines];

  ONCEJIT_DEVICE void set_two(int line_index, int position_index, float first, float second) {
    pairs[position_index / 2][line_index] = Format::narrow_two(first, second);
  }
};

struct Sums {
  float values[lines][positions];
};

/// Line i of `sums` gains, at position j, the dot product of line i of `x` and line j of `y`. Every lane of
/// the warp must reach the call.
template <class Format>
ONCEJIT_DEVICE void multiply_add(Sums& sums, const Operand<Float16<Format>>& x,
                                 const Operand<Float16<Format>>& y) {
#if defined(ONCEJIT_MMA)
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float *upper = &sums.values[0][2 * half], *lower = &sums.values[1][2 * half];
    float d[4] = {upper[0], upper[1], lower[0], lower[1]};
    detail::mma_16x8x16<Format>(d, {x.pairs[0][0], x.pairs[0][1], x.pairs[1][0], x.pairs[1][1]},
                                {y.pairs[0][half], y.pairs[1][half]});
    upper[0] = d[0], upper[1] = d[1], lower[0] = d[2], lower[1] = d[3];
  }
#elif defined(ONCEJIT_MFMA)
  // On AMD a lane holds part of a column of the product, so the operands change places.
  detail::mfma_16x16x16<Format>(sums.values[0], {y.pairs[0][0], y.pairs[1][0]},
                                {x.pairs[0][0], x.pairs[1][0]});
#else
  // Each lane needs its whole line. Positions may come in any order that both operands share.
  u32 a[8], b[8];
  const int own = lane_id() % line_lanes;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    a[i] = shuffle(y.pairs[i % 4][0], own + i / 4 * line_lanes);
    b[i] = shuffle(x.pairs[i % 4][0], own + i / 4 * line_lanes);
  }
  detail::wmma_16x16x16<Format>(sums.values[0], a, b);
#endif
}

}  // namespace oncejit::tile
