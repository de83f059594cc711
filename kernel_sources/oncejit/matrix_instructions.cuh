// The vendors' matrix instructions on one lane's registers: d += a b, with a and b of `Format` and d of
// float. Kernels use matrix.cuh, which hides the differences.
#pragma once

#include <oncejit/warp.cuh>

#if defined(ONCEJIT_EMULATOR)
#include <oncejit/matrix_emulation.hpp>
#endif

#if __gfx90a__ || __gfx940__ || __gfx941__ || __gfx942__ || __gfx950__ || ONCEJIT_EMULATOR == 64
#define ONCEJIT_MFMA 1
#elif defined(__GFX11__) || (defined(ONCEJIT_EMULATOR) && defined(ONCEJIT_EMULATE_WMMA))
#define ONCEJIT_WMMA 1
#elif defined(ONCEJIT_EMULATOR) || __CUDA_ARCH__ >= 800
#define ONCEJIT_MMA 1
#else
#error "this kernel needs the matrix instructions of sm_80 or later, gfx90a, gfx942 or gfx11"
#endif

namespace oncejit::detail {

#if defined(ONCEJIT_CUDA)

template <class Format>
ONCEJIT_DEVICE void mma_16x8x16(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#define ONCEJIT_MMA_OF(type)                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (is_same<Format, IeeeFormat>) {
    ONCEJIT_MMA_OF("f16");
  } else {
    ONCEJIT_MMA_OF("bf16");
  }
#undef ONCEJIT_MMA_OF
}

#elif defined(ONCEJIT_HIP)

/// An array as the vector that a builtin takes.
template <class Element, class Word, int count>
ONCEJIT_DEVICE auto registers(const Word (&words)[count]) {
  typedef Element Registers __attribute__((ext_vector_type(count * sizeof(Word) / sizeof(Element))));
  return __builtin_bit_cast(Registers, words);
}

#if defined(ONCEJIT_MFMA)
template <class Format>
ONCEJIT_DEVICE void mfma_16x16x16(float (&d)[4], const u32 (&a)[2], const u32 (&b)[2]) {
  auto sums = registers<float>(d);
  if constexpr (is_same<Format, IeeeFormat>) {
    sums =
        __builtin_amdgcn_mfma_f32_16x16x16f16(registers<_Float16>(a), registers<_Float16>(b), sums, 0, 0, 0);
  } else {
    sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(registers<short>(a), registers<short>(b), sums, 0, 0, 0);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) d[i] = sums[i];
}
#else
template <class Format>
ONCEJIT_DEVICE void wmma_16x16x16(float (&d)[8], const u32 (&a)[8], const u32 (&b)[8]) {
  auto sums = registers<float>(d);
  if constexpr (is_same<Format, IeeeFormat>) {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(registers<_Float16>(a), registers<_Float16>(b), sums);
  } else {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(registers<short>(a), registers<short>(b), sums);
  }
  asm volatile("" : "+v"(sums));  // or the product is put off, and its large operands pile up in registers
#pragma unroll
  for (int i = 0; i < 8; ++i) d[i] = sums[i];
}
#endif

#endif

}  // namespace oncejit::detail
