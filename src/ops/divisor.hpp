#pragma once

#include <bit>
#include <cstdint>

#include <oncejit/platform.hpp>

namespace oncejit::ops {

/// What the prelude's `divide` needs to divide by `value`, which is positive. With s = ceil(log2(value)), the
/// multiplier floor(2^(63 + s) / value) + 1 is exact for every dividend below 2^63.
inline portable::Divisor divisor_of(std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<std::uint64_t>(std::bit_width(divisor - 1));
  return {value, static_cast<std::uint64_t>((__uint128_t{1} << (63 + shift)) / divisor) + 1, shift};
}

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

}  // namespace oncejit::ops
