#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include <oncejit/error.hpp>

namespace oncejit {

/// An element type. The numbers are stored in cache entries, so new types go at the end.
// clang-format off
enum class DType : std::uint8_t {
  f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean, f8_e4m3, f8_e4m3fnuz, f8_e5m2
};
// clang-format on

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
inline constexpr DType f8_e4m3 = DType::f8_e4m3;          // PyTorch's float8_e4m3fn
inline constexpr DType f8_e4m3fnuz = DType::f8_e4m3fnuz;  // the encoding of gfx942
inline constexpr DType f8_e5m2 = DType::f8_e5m2;

namespace detail {
struct DTypeFacts {
  std::string_view name;
  std::uint8_t size;
  std::uint8_t dlpack_code;
};
// clang-format off
inline constexpr std::array<DTypeFacts, 16> dtypes{{
    {"f16", 2, 2}, {"bf16", 2, 4}, {"f32", 4, 2}, {"f64", 8, 2},
    {"i8", 1, 0}, {"i16", 2, 0}, {"i32", 4, 0}, {"i64", 8, 0},
    {"u8", 1, 1}, {"u16", 2, 1}, {"u32", 4, 1}, {"u64", 8, 1},
    {"bool", 1, 6}, {"f8_e4m3", 1, 10}, {"f8_e4m3fnuz", 1, 11}, {"f8_e5m2", 1, 12}}};
// clang-format on
}  // namespace detail

constexpr std::string_view name_of(DType type) { return detail::dtypes[static_cast<std::size_t>(type)].name; }
constexpr std::size_t size_of(DType type) { return detail::dtypes[static_cast<std::size_t>(type)].size; }
constexpr bool is_float8(DType type) { return type >= f8_e4m3; }
constexpr bool is_float(DType type) { return type <= f64 || is_float8(type); }
constexpr bool is_signed_integer(DType type) { return type >= i8 && type <= i64; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < detail::dtypes.size(); ++i) {
    if (detail::dtypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// From the three fields of a `DLDataType`.
constexpr std::optional<DType> dtype_from_dlpack(unsigned code, unsigned bits, unsigned lanes) {
  for (std::size_t i = 0; i < detail::dtypes.size() && lanes == 1; ++i) {
    if (detail::dtypes[i].dlpack_code == code && detail::dtypes[i].size * 8U == bits)
      return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// Rounds `value` to the floating-point `type`, to nearest even, and writes it to host memory. The 8-bit
/// types saturate.
ONCEJIT_API void write_float(DType type, double value, void* element);
/// Reads one element of the floating-point `type` from host memory.
ONCEJIT_API double read_float(DType type, const void* element);

}  // namespace oncejit
