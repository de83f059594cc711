// 16-bit floats in integer arithmetic, for processors with no instruction for them. Each function takes and
// gives bit patterns, and rounds to nearest even. Host code uses these too.
#pragma once

#include <oncejit/platform.hpp>

namespace oncejit::portable {

/// `value / 2^shift`, rounded to nearest even.
ONCEJIT_DEVICE u32 shift_to_even(u32 value, u32 shift) {
  return (value + ((1U << (shift - 1)) - 1) + ((value >> shift) & 1U)) >> shift;
}

ONCEJIT_DEVICE u16 bf16_from_f32(u32 bits) {
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return static_cast<u16>(is_nan ? 0x7fffU : shift_to_even(bits, 16));
}

ONCEJIT_DEVICE u16 f16_from_f32(u32 bits) {
  const u32 sign = (bits >> 16U) & 0x8000U;
  const u32 magnitude = bits & 0x7fffffffU;
  const u32 exponent = magnitude >> 23U;
  if (magnitude > 0x7f800000U) return 0x7fff;
  if (exponent > 142) return static_cast<u16>(sign | 0x7c00U);
  if (exponent > 112) return static_cast<u16>(sign | shift_to_even(magnitude - (112U << 23U), 13));
  if (exponent < 102) return static_cast<u16>(sign);
  return static_cast<u16>(sign | shift_to_even((magnitude & 0x7fffffU) | 0x800000U, 126 - exponent));
}

ONCEJIT_DEVICE u32 f32_from_f16(u16 bits) {
  const u32 sign = (bits & 0x8000U) << 16U;
  u32 magnitude = bits & 0x7fffU;
  if (magnitude == 0) return sign;
  if (magnitude >= 0x7c00U) return sign | 0x7f800000U | (magnitude << 13U);
  u32 bias = 112;
  for (; magnitude < 0x400U; magnitude <<= 1U) --bias;  // a subnormal becomes normal
  return sign | ((magnitude << 13U) + (bias << 23U));
}

}  // namespace oncejit::portable
