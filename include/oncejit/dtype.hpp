#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include <oncejit/error.hpp>

namespace oncejit {

/// An element type. The numbers are stored in cache entries, so new types go at the end.
enum class DType : std::uint8_t { f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean };

inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType f32 = DType::f32;
inline constexpr DType f64 = DType::f64;
inline constexpr DType i8 = DType::i8;
inline constexpr DType i16 = DType::i16;
inline constexpr DType i32 = DType::i32;
inline constexpr DType i64 = DType::i64;
inline constexpr DType u8 = DType::u8;
inline constexpr DType u16 = DType::u16;
inline constexpr DType u32 = DType::u32;
inline constexpr DType u64 = DType::u64;

namespace detail {
inline constexpr std::array<std::string_view, 13> dtype_names{
    "f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool"};
inline constexpr std::array<std::uint8_t, dtype_names.size()> dtype_sizes{2, 2, 4, 8, 1, 2, 4,
                                                                          8, 1, 2, 4, 8, 1};
}  // namespace detail

constexpr std::string_view name_of(DType type) { return detail::dtype_names[static_cast<std::size_t>(type)]; }
constexpr std::size_t size_of(DType type) { return detail::dtype_sizes[static_cast<std::size_t>(type)]; }
constexpr bool is_float(DType type) { return type <= f64; }
constexpr bool is_signed_integer(DType type) { return type >= i8 && type <= i64; }
constexpr bool is_unsigned_integer(DType type) { return type >= u8 && type <= u64; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < detail::dtype_names.size(); ++i) {
    if (detail::dtype_names[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// Rounds `value` to the floating-point `type`, to nearest even, and writes it to host memory.
ONCEJIT_API void write_float(DType type, double value, void* element);
/// Reads one element of the floating-point `type` from host memory.
ONCEJIT_API double read_float(DType type, const void* element);

}  // namespace oncejit
