#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>

#include <oncejit/dtype.hpp>

namespace oncejit {

class Buffer;

/// The type of a kernel's parameter, or of the argument given for it.
struct ValueType {
  bool pointer = false;
  bool read_only = false;      // a pointer to const
  std::optional<DType> dtype;  // of the value, or of what a pointer points to; none for a struct or void
  std::uint32_t size = 0;      // likewise; 0 for void and for incomplete types

  bool operator==(const ValueType&) const = default;
};

/// `const bf16*`, `i64`, `struct of 24 bytes`
ONCEJIT_API std::string to_string(const ValueType& type);

namespace detail {
template <class T>
constexpr std::optional<DType> dtype_of() {
  if constexpr (std::is_enum_v<T> && !std::same_as<T, std::byte>) {
    return dtype_of<std::underlying_type_t<T>>();
  } else if constexpr (std::same_as<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
    return sizeof(T) == 4 ? f32 : f64;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr int width = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? i8 : u8) + width);
  } else if constexpr (std::is_pointer_v<T>) {
    return u64;  // so that a `float**` does not pass for a `float*`
  } else {
    return std::nullopt;
  }
}

/// What stands for memory elsewhere, and itself lies on the host: a `Buffer`, a vector, a span, a smart
/// pointer.
template <class T>
concept Handle = std::same_as<std::remove_cv_t<T>, Buffer> || requires { typename T::allocator_type; } ||
                 requires { typename T::element_type; };

template <class T>
constexpr std::uint32_t size_if_known() {
  if constexpr (std::is_void_v<T>) {
    return 0;
  } else if constexpr (requires { sizeof(T); }) {
    return sizeof(T);
  } else {
    return 0;
  }
}
}  // namespace detail

/// A launch argument with its type. `Kernel::launch` checks it against the kernel's parameter and converts a
/// number where no value is lost. It refers to a struct without copying it, so it lives no longer than the
/// call.
struct Argument {
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  Argument(T value) : type{.dtype = detail::dtype_of<T>(), .size = sizeof(T)} {
    if constexpr (std::is_floating_point_v<T>) {
      real = value;
    } else {
      integer = static_cast<std::int64_t>(value);  // NOLINT(*-signed-char-misuse): an i8 keeps its sign
    }
  }

  template <class T>
  Argument(T* pointer)
      : type{.pointer = true,
             .read_only = std::is_const_v<T>,
             .dtype = detail::dtype_of<std::remove_cv_t<T>>(),
             .size = detail::size_if_known<std::remove_cv_t<T>>()},
        address(pointer) {}

  template <detail::Handle T>
  Argument(T*) = delete;  // give the Buffer itself, or a pointer to device memory

  Argument(std::nullptr_t) : Argument(static_cast<void*>(nullptr)) {}

  template <class T>
    requires std::is_class_v<T> && std::is_trivially_copyable_v<T>
  Argument(const T& object) : type{.size = sizeof(T)}, address(&object) {}

  /// An argument whose type is known only at run time: a pointer, or the address of a struct.
  Argument(ValueType value_type, const void* value_address) : type(value_type), address(value_address) {}

  ValueType type;
  union {
    std::int64_t integer;  // an unsigned value keeps its bits
    double real;
    const void* address;
  };
};

}  // namespace oncejit
