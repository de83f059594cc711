#pragma once

#include <bit>
#include <cstdint>

#include <oncejit/platform.hpp>

namespace oncejit::ops {

/// What the prelude's `divide` needs to divide by `value`, which is from 1 to 2^31. With s =
/// ceil(log2(value)), the multiplier floor(2^(31 + s) / value) + 1 is exact for every dividend below 2^31.
inline portable::Divisor divisor_of(std::int64_t value) {
  const auto divisor = static_cast<std::uint32_t>(value);
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  return {divisor, static_cast<std::uint32_t>((std::uint64_t{1} << (31 + shift)) / divisor) + 1, shift};
}

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

}  // namespace oncejit::ops
