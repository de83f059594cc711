#include <bit>
#include <cmath>
#include <cstring>

#include <oncejit/argument.hpp>
#include <oncejit/dtype.hpp>
#include <oncejit/float8_bits.hpp>

#include "base/text.hpp"

namespace oncejit {
namespace {

/// The bits of `value` as a float, rounded to odd, so that rounding them again gives what one rounding would.
std::uint32_t odd_float_bits(double value) {
  const auto nearest = static_cast<float>(value);
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  if (nearest == value || std::isnan(value)) return bits;
  return (std::abs(nearest) > std::abs(value) ? bits - 1 : bits) | 1U;
}

template <class T>
void put(void* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

template <class T>
T get(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class Bits>
void put_float8(void* element, double value) {
  put(element, static_cast<std::uint8_t>(Bits::from_f32(odd_float_bits(value))));
}

template <class Bits>
float get_float8(const void* element) {
  const auto scaled = Bits::to_scaled_f16(get<std::uint8_t>(element));
  return std::bit_cast<float>(portable::f32_from_f16(scaled)) * Bits::f16_factor;
}

[[noreturn]] void refuse(DType type) {
  base::fail(Errc::invalid_argument, "{} is not a floating-point type", name_of(type));
}

}  // namespace

void write_float(DType type, double value, void* element) {
  switch (type) {
    case f16: put(element, portable::f16_from_f32(odd_float_bits(value))); break;
    case bf16: put(element, portable::bf16_from_f32(odd_float_bits(value))); break;
    case f32: put(element, static_cast<float>(value)); break;
    case f64: put(element, value); break;
    case f8_e4m3: put_float8<portable::E4m3Bits>(element, value); break;
    case f8_e4m3fnuz: put_float8<portable::E4m3FnuzBits>(element, value); break;
    case f8_e5m2: put_float8<portable::E5m2Bits>(element, value); break;
    default: refuse(type);
  }
}

double read_float(DType type, const void* element) {
  switch (type) {
    case f16: return std::bit_cast<float>(portable::f32_from_f16(get<std::uint16_t>(element)));
    case bf16: return std::bit_cast<float>(std::uint32_t{get<std::uint16_t>(element)} << 16U);
    case f32: return get<float>(element);
    case f64: return get<double>(element);
    case f8_e4m3: return get_float8<portable::E4m3Bits>(element);
    case f8_e4m3fnuz: return get_float8<portable::E4m3FnuzBits>(element);
    case f8_e5m2: return get_float8<portable::E5m2Bits>(element);
    default: refuse(type);
  }
}

std::string to_string(const ValueType& type) {
  std::string text = type.read_only ? "const " : "";
  if (type.dtype) {
    text += name_of(*type.dtype);
  } else {
    text += type.size == 0 ? "void" : base::format("struct of {} bytes", type.size);
  }
  return type.pointer ? text + "*" : text;
}

}  // namespace oncejit
