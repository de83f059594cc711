// 8-bit floats in integer arithmetic. Host code uses these too.
#pragma once

#include <oncejit/float_bits.hpp>

namespace oncejit::portable {

/// `largest` is the code of the largest finite value. Where `nan` takes the place of -0, there is one zero.
template <u32 mantissa_bits, u32 bias, u32 largest, u32 nan>
struct Float8Bits {
  static constexpr u32 dropped_bits = 23 - mantissa_bits;
  static constexpr u32 least_exponent = 128 - bias;  // of a normal value, as a float has it

  /// Rounds to nearest even, and saturates.
  static ONCEJIT_DEVICE u32 from_f32(u32 bits) {
    const u32 magnitude = bits & 0x7fffffffU;
    const u32 exponent = magnitude >> 23U;
    if (magnitude > 0x7f800000U) return nan;
    u32 code = 0;
    if (exponent >= least_exponent) {
      code = shift_to_even(magnitude - ((least_exponent - 1) << 23U), dropped_bits);
    } else if (exponent + mantissa_bits + 1 >= least_exponent) {
      code = shift_to_even((magnitude & 0x7fffffU) | 0x800000U, dropped_bits + least_exponent - exponent);
    }
    if (code == 0 && nan == 0x80) return 0;
    return ((bits >> 24U) & 0x80U) | (code < largest ? code : largest);
  }

  /// The bits of an f16 that, times `f16_factor`, is the value.
  static ONCEJIT_DEVICE u16 to_scaled_f16(u32 code) {
    const u32 magnitude = code & 0x7fU;
    if (code == nan || magnitude == nan) return 0x7fff;
    return static_cast<u16>(((code & 0x80U) << 8U) | (magnitude << (10 - mantissa_bits)));
  }
  static constexpr float f16_factor = 1U << (15 - bias);
};

using E4m3Bits = Float8Bits<3, 7, 0x7e, 0x7f>;
using E4m3FnuzBits = Float8Bits<3, 8, 0x7f, 0x80>;
using E5m2Bits = Float8Bits<2, 15, 0x7b, 0x7f>;

}  // namespace oncejit::portable
