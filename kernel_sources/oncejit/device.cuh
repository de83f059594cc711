// The prelude: what a kernel needs to run unchanged on NVIDIA, on AMD and on the emulator. It includes no
// vendor header, so it needs no toolkit and adds little to a compile.
#pragma once

#include <oncejit/types.cuh>
#include <oncejit/vector.cuh>
#include <oncejit/warp.cuh>

/// Stops the kernel unless `condition` holds, as a device-side assertion does. `message` is a string literal.
#if defined(ONCEJIT_HIP)
#define ONCEJIT_REQUIRE(condition, message) ((condition) ? void() : __builtin_trap())
#else
#define ONCEJIT_REQUIRE(condition, message) \
  ((condition) ? void() : __assertfail(message, __FILE__, __LINE__, "", 1))
#endif

namespace oncejit {

using portable::Divisor;

struct Quotient {
  i64 whole;
  i64 rest;
};

/// `dividend` is not negative.
ONCEJIT_DEVICE Quotient divide(i64 dividend, const Divisor& divisor) {
  const i64 whole = __umul64hi(static_cast<u64>(dividend) << 1, divisor.multiplier) >> divisor.shift;
  return {whole, dividend - whole * divisor.value};
}

/// A kernel launched with `overlap` calls this before it touches memory that earlier kernels use.
ONCEJIT_DEVICE void wait_for_previous_kernel() {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel, if it is launched with `overlap`, start once every block has called this.
ONCEJIT_DEVICE void release_next_kernel() {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace oncejit
