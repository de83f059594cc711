// Which compiler is reading, and the integer types. Host code may include this too.
#pragma once

#if defined(__HIP_DEVICE_COMPILE__) || defined(__HIPCC_RTC__)
#define ONCEJIT_HIP 1
#define ONCEJIT_DEVICE __device__ inline __attribute__((always_inline))
#elif defined(__CUDACC_RTC__)
#define ONCEJIT_CUDA 1
#define ONCEJIT_DEVICE __device__ __forceinline__
#else  // the emulator, which defines ONCEJIT_EMULATOR as its warp width, or host code
#define ONCEJIT_DEVICE inline
#endif

// On the host, `oncejit::i32` and the like are DType values, so the types that both sides share live here.
namespace oncejit::portable {
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

/// A divisor that is known only at launch, with the multiplier that replaces the division.
struct Divisor {
  u32 value;
  u32 multiplier;
  u32 shift;
};

/// An element type that is known only at launch. The numbers are those of the host's DType.
enum class FloatType : unsigned char { f16, bf16, f32 };
}  // namespace oncejit::portable
