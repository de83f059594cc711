// CUDA's vocabulary for the host's compiler, which reads this before every template. It includes no standard
// header: one would take longer to compile than most kernels do.
#pragma once

#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __builtin_assume(...) static_cast<void>(0)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// The host's compiler would move accesses through such a pointer across a barrier.
#define __restrict__
#define __restrict
// `used` keeps the compiler from reading a variable that nothing writes as zero.
#define __shared__ thread_local __attribute__((used))
#define NULL __null

using size_t = decltype(sizeof 0);
using ptrdiff_t = __PTRDIFF_TYPE__;

extern "C" {
int printf(const char*, ...);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);
}
inline void* operator new(size_t, void* place) noexcept { return place; }

#include "atomics.hpp"
#include "math.hpp"
#include "module.hpp"
#include "threads.hpp"
#include "vector_types.hpp"
