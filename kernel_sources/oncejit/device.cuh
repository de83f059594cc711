// The prelude: what a kernel needs to run unchanged on NVIDIA, on AMD and on the emulator. It includes no
// vendor header, so it needs no toolkit and adds little to a compile.
#pragma once

#include <oncejit/types.cuh>
#include <oncejit/vector.cuh>
#include <oncejit/warp.cuh>

// Lets a kernel refer to a const parameter without copying it. AMD's compiler needs no such word.
#if defined(ONCEJIT_HIP) && !defined(__grid_constant__)
#define __grid_constant__
#endif

/// Stops the kernel unless `condition` holds, and the stream then reports a failure. On NVIDIA GPUs and the
/// emulator it prints `message`, a string literal.
#if defined(ONCEJIT_HIP)
#define ONCEJIT_ASSERT(condition, message) ((condition) ? void() : __builtin_trap())
#else
#define ONCEJIT_ASSERT(condition, message) \
  ((condition) ? void() : __assertfail(message, __FILE__, __LINE__, "", 1))
#endif

/// The same, but a GPU prints only with `-G`. The first kernel of a context that can print starts 5 ms later.
#if defined(ONCEJIT_CUDA) && !defined(__CUDACC_DEBUG__)
#define ONCEJIT_REQUIRE(condition, message) ((condition) ? void() : __trap())
#else
#define ONCEJIT_REQUIRE ONCEJIT_ASSERT
#endif

namespace oncejit {

using portable::Divisor;

struct Quotient {
  u32 whole;
  u32 rest;
};

/// `dividend` is below 2^31.
ONCEJIT_DEVICE Quotient divide(u32 dividend, const Divisor& divisor) {
  const u32 whole = __umulhi(dividend * 2, divisor.multiplier) >> divisor.shift;
  return {whole, dividend - whole * divisor.value};
}

ONCEJIT_DEVICE float read_float(const void* place, portable::FloatType type) {
  if (type == portable::FloatType::f32) return *static_cast<const float*>(place);
  const u16 bits = *static_cast<const u16*>(place);
  return type == portable::FloatType::f16 ? detail::IeeeFormat::widen(bits)
                                          : detail::BrainFormat::widen(bits);
}

/// One instruction and a product. Results below 2^-126 come out as zero.
ONCEJIT_DEVICE float quick_exp(float value) {
#if defined(ONCEJIT_CUDA)
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(value * 1.44269504F));
  return power;
#else
  return __expf(value);
#endif
}

ONCEJIT_DEVICE float quick_inverse(float value) {
#if defined(ONCEJIT_CUDA)
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
  return inverse;
#elif defined(ONCEJIT_HIP)
  return __builtin_amdgcn_rcpf(value);
#else
  return 1 / value;
#endif
}

/// Off by at most 2^-11 of itself, as an f16 is, or by 10^-6.
ONCEJIT_DEVICE float quick_tanh(float value) {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 750
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
#else
  return fmaf(-2, quick_inverse(quick_exp(2 * value) + 1), 1);
#endif
}

/// The same value, but the compiler forgets what it is. What follows from it is then worked out here, not
/// before the loops around, where it would hold registers all the while.
ONCEJIT_DEVICE u32 opaque(u32 value) {
#if defined(ONCEJIT_CUDA)
  asm volatile("" : "+r"(value));
#elif defined(ONCEJIT_HIP)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

/// Whether work done before the wait can gain anything. The emulator says so too, to run such code.
#if defined(ONCEJIT_EMULATOR) || (defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 900)
constexpr bool kernels_overlap = true;
#else
constexpr bool kernels_overlap = false;
#endif

/// A kernel launched with `overlap` calls this before it touches memory that earlier kernels use.
ONCEJIT_DEVICE void wait_for_previous_kernel() {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel, if it is launched with `overlap`, start once every block has called this. Call it
/// after the wait, so that the next kernel finds all but this one finished.
ONCEJIT_DEVICE void release_next_kernel() {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Starts bringing memory into the L2 cache. It reads nothing, so it may come before the wait.
ONCEJIT_DEVICE void prefetch([[maybe_unused]] const void* address) {
#if defined(ONCEJIT_CUDA)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace oncejit
