// Where a thread is, and how it meets others: barriers, shuffles and votes.
#pragma once

#include "module.hpp"

using uint3 = oncejit_emulator::Index;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned in_x = 1, unsigned in_y = 1, unsigned in_z = 1) : x(in_x), y(in_y), z(in_z) {}
  constexpr dim3(uint3 from) : x(from.x), y(from.y), z(from.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

static constexpr const uint3& threadIdx = oncejit_emulator::machine.thread_index;
static constexpr const uint3& blockIdx = oncejit_emulator::machine.block_index;
static constexpr const uint3& blockDim = oncejit_emulator::machine.block_size;
static constexpr const uint3& gridDim = oncejit_emulator::machine.grid_size;
constexpr int warpSize = ONCEJIT_EMULATOR;

namespace oncejit_emulator {

#if ONCEJIT_EMULATOR == 64
using Lanes = Bits;
#else
using Lanes = unsigned;
#endif
constexpr Lanes all_lanes = ~Lanes();

__noinline__ inline Bits meet(Stop::Kind kind, Lanes lanes, Bits value, unsigned source = 0) {
  Stop stop;
  stop.kind = kind;
  stop.source = source;
  stop.lanes = lanes;
  stop.value = value;
  machine.stop(&stop);
  return stop.result;
}

/// `source` counts from the start of the caller's run of `width` lanes. Past that run the caller reads
/// itself.
template <class T>
T shuffle(Lanes lanes, T value, int source, int width) {
  static_assert(sizeof(T) <= sizeof(Bits), "a shuffle moves at most 8 bytes");
  if (width < 1 || width > warpSize || (width & (width - 1)) != 0) {
    fail("a shuffle's width must be a power of two, and no more than the warp's");
  }
  const int lane = source < width ? static_cast<int>(machine.lane & -width) + source : machine.lane;
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = meet(Stop::shuffle, lanes, bits, lane);
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

}  // namespace oncejit_emulator

inline int __syncthreads_count(int predicate) {
  return oncejit_emulator::meet(oncejit_emulator::Stop::barrier, 0, predicate != 0);
}
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
inline void __syncthreads() { __syncthreads_count(0); }

// One thread runs at a time, so memory is always in order.
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

inline oncejit_emulator::Lanes __ballot_sync(oncejit_emulator::Lanes lanes, int predicate) {
  return oncejit_emulator::meet(oncejit_emulator::Stop::vote, lanes, predicate != 0);
}
inline int __any_sync(oncejit_emulator::Lanes lanes, int predicate) {
  return __ballot_sync(lanes, predicate) != 0;
}
inline int __all_sync(oncejit_emulator::Lanes lanes, int predicate) {
  return __ballot_sync(lanes, !predicate) == 0;
}
inline void __syncwarp(oncejit_emulator::Lanes lanes = oncejit_emulator::all_lanes) {
  __ballot_sync(lanes, 0);
}
inline unsigned long long __ballot(int predicate) {
  return __ballot_sync(oncejit_emulator::all_lanes, predicate);
}
inline int __any(int predicate) { return __ballot(predicate) != 0; }
inline int __all(int predicate) { return __ballot(!predicate) == 0; }
inline oncejit_emulator::Lanes __activemask() { return __ballot(1); }

// Defines a shuffle in CUDA's spelling and in HIP's. `source` is worked out from `operand`, `lane` and
// `own`, the lane's place in its run.
#define ONCEJIT_SHUFFLE(name, source)                                                        \
  template <class T>                                                                         \
  T name##_sync(oncejit_emulator::Lanes lanes, T value, int operand, int width = warpSize) { \
    const int lane = oncejit_emulator::machine.lane;                                         \
    [[maybe_unused]] const int own = lane & (width - 1);                                     \
    operand &= warpSize - 1;                                                                 \
    return oncejit_emulator::shuffle(lanes, value, source, width);                           \
  }                                                                                          \
  template <class T>                                                                         \
  T name(T value, int operand, int width = warpSize) {                                       \
    return name##_sync(oncejit_emulator::all_lanes, value, operand, width);                  \
  }
ONCEJIT_SHUFFLE(__shfl, operand&(width - 1))
ONCEJIT_SHUFFLE(__shfl_up, own < operand ? own : own - operand)
ONCEJIT_SHUFFLE(__shfl_down, own + operand)
// This one may read an earlier run of lanes, though not a later one.
ONCEJIT_SHUFFLE(__shfl_xor, (lane ^ operand) - (lane - own))
#undef ONCEJIT_SHUFFLE
