// float4 and its kin, with CUDA's alignments.
#pragma once

#include "threads.hpp"

#define ONCEJIT_VECTORS(name, T)                                                \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##1 make_##name##1(T x) { return {x}; }                            \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define ONCEJIT_VECTORS_AND_TRIPLE(name, T) \
  struct name##3 { T x, y, z; };            \
  ONCEJIT_VECTORS(name, T)

ONCEJIT_VECTORS(uint, unsigned)  // uint3 is the type of threadIdx
ONCEJIT_VECTORS_AND_TRIPLE(char, signed char)
ONCEJIT_VECTORS_AND_TRIPLE(uchar, unsigned char)
ONCEJIT_VECTORS_AND_TRIPLE(short, short)
ONCEJIT_VECTORS_AND_TRIPLE(ushort, unsigned short)
ONCEJIT_VECTORS_AND_TRIPLE(int, int)
ONCEJIT_VECTORS_AND_TRIPLE(long, long)
ONCEJIT_VECTORS_AND_TRIPLE(ulong, unsigned long)
ONCEJIT_VECTORS_AND_TRIPLE(longlong, long long)
ONCEJIT_VECTORS_AND_TRIPLE(ulonglong, unsigned long long)
ONCEJIT_VECTORS_AND_TRIPLE(float, float)
ONCEJIT_VECTORS_AND_TRIPLE(double, double)
#undef ONCEJIT_VECTORS_AND_TRIPLE
#undef ONCEJIT_VECTORS
