// The 8-bit floats. Every GPU reads every encoding. A template with one in a domain gets this file without
// asking.
#pragma once

#include <oncejit/float8_bits.hpp>
#include <oncejit/types.cuh>

namespace oncejit {

namespace detail {
struct E4m3Format : portable::E4m3Bits {};
struct E4m3FnuzFormat : portable::E4m3FnuzBits {};
struct E5m2Format : portable::E5m2Bits {};
}  // namespace detail

/// An 8-bit float for storage. It converts to and from `float`, and a value that is too large saturates.
template <class Format>
struct Float8 {
  u8 bits;

  Float8() = default;
  ONCEJIT_DEVICE Float8(float value) : bits(static_cast<u8>(Format::from_f32(__float_as_uint(value)))) {}
  ONCEJIT_DEVICE operator float() const { return widen(bits); }

  /// The two values in the low half of `codes` as two of `Float16<Wide>`, which holds them exactly.
  template <class Wide>
  static ONCEJIT_DEVICE u32 widen_two(u32 codes) {
    using Half = detail::IeeeFormat;
    [[maybe_unused]] const auto from_halves = [](u32 halves) {
      if constexpr (detail::is_same<Wide, Half>) return halves;
      return Wide::narrow_two(Half::widen_half(halves, 0), Half::widen_half(halves, 1));
    };
    if constexpr (detail::is_same<Format, detail::E5m2Format>)
      return from_halves(__byte_perm(codes, 0, 0x1404));
#if defined(ONCEJIT_CUDA) && __CUDA_ARCH__ >= 890
    if constexpr (detail::is_same<Format, detail::E4m3Format>) {
      u32 halves;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<u16>(codes)));
      return from_halves(halves);
    }
#elif defined(__gfx942__)  // later parts give this instruction the other encoding
    if constexpr (detail::is_same<Format, detail::E4m3FnuzFormat>) {
      const auto both = __builtin_amdgcn_cvt_pk_f32_fp8(codes, false);
      return Wide::narrow_two(both[0], both[1]);
    }
#endif
    return Wide::narrow_two(widen(codes & 0xff), widen((codes >> 8) & 0xff));
  }

 private:
  static ONCEJIT_DEVICE float widen(u32 code) {
    return detail::IeeeFormat::widen(Format::to_scaled_f16(code)) * Format::f16_factor;
  }
};

using f8_e4m3 = Float8<detail::E4m3Format>;
using f8_e4m3fnuz = Float8<detail::E4m3FnuzFormat>;
using f8_e5m2 = Float8<detail::E5m2Format>;

}  // namespace oncejit
