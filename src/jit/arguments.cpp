#include "jit/arguments.hpp"

#include <bit>
#include <cmath>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

static_assert(std::endian::native == std::endian::little,
              "a narrow value is read from the start of its slot");

enum class Fit : std::uint8_t { fits, wrong_type, read_only, out_of_range };

/// Whether memory that holds `given` may be read as `wanted`.
bool same_elements(const ValueType& wanted, const ValueType& given) {
  if (wanted.size == 0 || given.size == 0) return true;     // void says nothing
  if (!wanted.dtype) return wanted.size % given.size == 0;  // float4* takes floats
  if (!given.dtype) return given.size % wanted.size == 0;   // the host's own half or vector type
  if (given.dtype == u16 && wanted.size == 2) return wanted.dtype != i16;  // C++ has no 16-bit float
  return wanted.dtype == given.dtype;
}

Fit convert_integer(DType wanted, const Argument& given, std::uint64_t& slot) {
  const bool negative = given.type.dtype != u64 && given.integer < 0;
  slot = static_cast<std::uint64_t>(given.integer);
  if (is_float(wanted)) {
    const double value = negative ? static_cast<double>(given.integer) : static_cast<double>(slot);
    write_float(wanted, value, &slot);
    return read_float(wanted, &slot) == value && std::abs(value) < 0x1p53 ? Fit::fits : Fit::out_of_range;
  }
  if (negative && !is_signed_integer(wanted)) return Fit::out_of_range;
  const auto value_bits =
      wanted == DType::boolean ? 1 : (size_of(wanted) * 8) - (is_signed_integer(wanted) ? 1 : 0);
  return std::cmp_less_equal(std::bit_width(negative ? ~slot : slot), value_bits) ? Fit::fits
                                                                                  : Fit::out_of_range;
}

Fit convert(const ValueType& wanted, const Argument& given, std::uint64_t& slot, void*& pointer) {
  pointer = &slot;
  if (wanted.pointer != given.type.pointer) return Fit::wrong_type;
  if (wanted.pointer) {
    slot = reinterpret_cast<std::uintptr_t>(given.address);
    if (!same_elements(wanted, given.type)) return Fit::wrong_type;
    return given.type.read_only && !wanted.read_only ? Fit::read_only : Fit::fits;
  }
  if (!given.type.dtype) {
    pointer = const_cast<void*>(given.address);  // NOLINT(*-const-cast): drivers only read it
    const bool takes_struct = !wanted.dtype || wanted.dtype == f16 || wanted.dtype == bf16;
    return takes_struct && wanted.size == given.type.size ? Fit::fits : Fit::wrong_type;
  }
  if (!wanted.dtype) return Fit::wrong_type;
  if (!is_float(*given.type.dtype)) return convert_integer(*wanted.dtype, given, slot);
  if (!is_float(*wanted.dtype)) return Fit::wrong_type;
  if (wanted.dtype == f32) {  // by far the commonest, so it makes no call
    const auto narrow = static_cast<float>(given.real);
    slot = std::bit_cast<std::uint32_t>(narrow);
    return std::isfinite(given.real) && !std::isfinite(narrow) ? Fit::out_of_range : Fit::fits;
  }
  write_float(*wanted.dtype, given.real, &slot);
  return std::isfinite(given.real) && !std::isfinite(read_float(*wanted.dtype, &slot)) ? Fit::out_of_range
                                                                                       : Fit::fits;
}

std::string signature_of(const EntryPoint& entry) {
  std::vector<std::string> types;
  types.reserve(entry.parameters.size());
  for (const auto& parameter : entry.parameters) types.push_back(to_string(parameter));
  return base::format("{}({})", entry.name, base::join(types, ", "));
}

[[noreturn]] void refuse_argument(const EntryPoint& entry, std::size_t index, const Argument& given,
                                  Fit fit) {
  const std::string wanted = to_string(entry.parameters[index]);
  std::string problem = base::format("is {}, but the kernel takes {}; check the order, or convert it",
                                     to_string(given.type), wanted);
  if (fit == Fit::read_only) {
    problem =
        base::format("is {}, but the kernel takes {} and may write to it", to_string(given.type), wanted);
  } else if (fit == Fit::out_of_range) {
    const std::string value = is_float(given.type.dtype.value_or(i64)) ? base::format("{}", given.real)
                              : given.type.dtype == u64
                                  ? std::to_string(static_cast<std::uint64_t>(given.integer))
                                  : std::to_string(given.integer);
    problem =
        base::format("is {}, which {} cannot hold; give the kernel's parameter a wider type", value, wanted);
  }
  base::fail(Errc::invalid_argument, "{}: argument {} {}", signature_of(entry), index + 1, problem);
}

}  // namespace

// NOLINTNEXTLINE(*-member-init)
PackedArguments::PackedArguments(const EntryPoint& entry, std::span<const Argument> arguments) {
  if (arguments.size() != entry.parameters.size()) {
    base::fail(Errc::invalid_argument, "{}: takes {} arguments, but {} were given", signature_of(entry),
               entry.parameters.size(), arguments.size());
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Fit fit = convert(entry.parameters[i], arguments[i], values_[i], pointers_[i]);
    if (fit != Fit::fits) refuse_argument(entry, i, arguments[i], fit);
  }
}

}  // namespace oncejit::jit
