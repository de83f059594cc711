// The element types. A template with a dtype in a domain gets this file without asking.
#pragma once

#include <oncejit/platform.hpp>

#if !defined(ONCEJIT_CUDA) || __CUDA_ARCH__ < 800
#include <oncejit/float_bits.hpp>
#endif

namespace oncejit::detail {
#if defined(ONCEJIT_CUDA)  // NVRTC lacks the built-ins, but takes these quotients as constants
constexpr float infinity = 1.0F / 0.0F, not_a_number = 0.0F / 0.0F;
#else
constexpr float infinity = __builtin_huge_valf(), not_a_number = __builtin_nanf("");
#endif
}  // namespace oncejit::detail

// Kernels have no <math.h>. These are no macros, because libcu++ defines its own without asking.
#ifndef INFINITY
constexpr float INFINITY = oncejit::detail::infinity;
#endif
#ifndef NAN
constexpr float NAN = oncejit::detail::not_a_number;
#endif

namespace oncejit {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

namespace detail {

template <class, class>
constexpr bool is_same = false;
template <class T>
constexpr bool is_same<T, T> = true;

struct IeeeFormat {
  static ONCEJIT_DEVICE float widen(u16 bits) {
#if defined(ONCEJIT_CUDA)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#elif defined(ONCEJIT_HIP)
    return __builtin_bit_cast(_Float16, bits);
#else
    return __uint_as_float(portable::f32_from_f16(bits));
#endif
  }

  static ONCEJIT_DEVICE u16 narrow(float value) {
#if defined(ONCEJIT_CUDA)
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#elif defined(ONCEJIT_HIP)
    return __builtin_bit_cast(u16, static_cast<_Float16>(value));
#else
    return portable::f16_from_f32(__float_as_uint(value));
#endif
  }

  static ONCEJIT_DEVICE float widen_half(u32 word, int half) {
    return widen(static_cast<u16>(word >> (16 * half)));
  }

  static ONCEJIT_DEVICE u32 narrow_two(float low, float high) {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 800
    u32 word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return narrow(low) | static_cast<u32>(narrow(high)) << 16;
#endif
  }
};

struct BrainFormat {
  static ONCEJIT_DEVICE float widen(u16 bits) { return __uint_as_float(static_cast<u32>(bits) << 16); }

  static ONCEJIT_DEVICE u16 narrow(float value) {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 800
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    return portable::bf16_from_f32(__float_as_uint(value));
#endif
  }

  static ONCEJIT_DEVICE float widen_half(u32 word, int half) {
    return __uint_as_float(half == 0 ? word << 16 : word & 0xffff0000);
  }

  static ONCEJIT_DEVICE u32 narrow_two(float low, float high) {
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 800
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return narrow(low) | static_cast<u32>(narrow(high)) << 16;
#endif
  }
};

}  // namespace detail

/// A 16-bit float for storage. It converts to and from `float`, so arithmetic on it is done in `float`.
template <class Format>
struct Float16 {
  u16 bits;

  Float16() = default;
  ONCEJIT_DEVICE Float16(float value) : bits(Format::narrow(value)) {}
  ONCEJIT_DEVICE operator float() const { return Format::widen(bits); }
  ONCEJIT_DEVICE Float16& operator+=(float other) { return *this = *this + other; }
  ONCEJIT_DEVICE Float16& operator-=(float other) { return *this = *this - other; }
  ONCEJIT_DEVICE Float16& operator*=(float other) { return *this = *this * other; }
  ONCEJIT_DEVICE Float16& operator/=(float other) { return *this = *this / other; }
};

using f16 = Float16<detail::IeeeFormat>;
using bf16 = Float16<detail::BrainFormat>;

}  // namespace oncejit

// What `half` in a domain means where neither the template nor a vendor's header has one. See signature.cuh.
namespace oncejit_defaults {
#ifndef half
using half = oncejit::f16;
#endif
}  // namespace oncejit_defaults
