// The kernels count threads and rows in 31 bits, which halves their index arithmetic.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include <oncejit/ops/tensor.hpp>
#include <oncejit/platform.hpp>

namespace oncejit::ops {

inline constexpr std::int64_t most_indices = std::numeric_limits<std::int32_t>::max();

constexpr std::uint32_t narrow(std::int64_t count) { return static_cast<std::uint32_t>(count); }

/// What the prelude's `divide` needs to divide by `value`, which is at most 2^31. With s =
/// ceil(log2(value)), the multiplier floor(2^(31 + s) / value) + 1 is exact for every dividend below 2^31.
inline portable::Divisor divisor_of(std::int64_t value) {
  const auto divisor = narrow(std::max<std::int64_t>(value, 1));  // an empty tensor divides nothing
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  return {divisor, static_cast<std::uint32_t>((std::uint64_t{1} << (31 + shift)) / divisor) + 1, shift};
}

constexpr portable::FloatType float_type_of(DType dtype) { return static_cast<portable::FloatType>(dtype); }
static_assert(float_type_of(f16) == portable::FloatType::f16 &&
              float_type_of(f32) == portable::FloatType::f32);

/// In bytes. It is 0 for a dimension that the tensor lacks or has once, so that one value serves every index.
inline std::int64_t stride_of(const Tensor& tensor, int dimension) {
  return dimension >= 0 && dimension < tensor.rank && tensor.shape[dimension] != 1
             ? tensor.byte_stride(dimension)
             : 0;
}

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

/// Calls `launch(first_row, threads)` once, unless that would take 2^31 threads. With no rows it still does,
/// so that an empty call gets its kernel ready.
template <class Call>
void launch_in_parts(std::int64_t rows, std::int64_t threads_per_row, const Call& launch) {
  const std::int64_t rows_per_part = most_indices / std::max<std::int64_t>(threads_per_row, 1);
  for (std::int64_t first = 0; first == 0 || first < rows; first += rows_per_part) {
    launch(narrow(first), narrow(std::min(rows - first, rows_per_part) * threads_per_row));
  }
}

}  // namespace oncejit::ops
