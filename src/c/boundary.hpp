// What every C function does on the way in and out: check what C cannot, and turn exceptions into statuses.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

#include <oncejit/dlpack.hpp>
#include <oncejit/oncejit.h>

#include "base/text.hpp"

namespace oncejit::c {

/// A callback returned something other than 0.
struct CallbackFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The status and the message of the exception that is being handled.
oncejit_status report_exception(char** message);

/// The body of a C function.
template <class Work>
oncejit_status guarded(char** message, const Work& work) try {
  if (message != nullptr) *message = nullptr;
  work();
  return ONCEJIT_OK;
} catch (...) {
  return report_exception(message);
}

/// A copy for `oncejit_text_free`, or null if memory ran out.
char* copy_of(std::string_view text) noexcept;

[[noreturn]] void refuse_null(std::string_view name);

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse_null(name);
  return *pointer;
}

inline const char* text_of(const char* text, std::string_view name) { return &required(text, name); }

/// A place for a result. It is cleared, so that a failure leaves no stale handle there.
template <class T>
T& result(T* place, std::string_view name) {
  return required(place, name) = T{};  // NOLINT(*-invalid-enum-*): a `DLDevice` of zeros has a meaning here
}

template <class T>
std::span<T> list_of(T* items, std::size_t count, std::string_view name) {
  if (items == nullptr && count > 0) refuse_null(name);
  return {items, count};
}

/// Refuses a `size` that no release of the struct can have.
void check_struct_size(std::size_t size, std::string_view name);
/// Refuses a struct that sets a field beyond the `known` bytes, rather than ignore what was asked.
void check_unknown_fields(const void* given, std::size_t size, std::size_t known, std::string_view name);

/// The caller's struct, which may be of an older or a newer release, as this release's.
template <class Struct>
Struct read_struct(const Struct* given, std::string_view name) {
  if (given == nullptr) refuse_null(name);
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size == sizeof(Struct)) [[likely]]
    return *given;
  check_struct_size(size, name);
  check_unknown_fields(given, size, sizeof(Struct), name);
  Struct known{};  // NOLINT(*-invalid-enum-*): as in `result`
  std::memcpy(&known, given, std::min(size, sizeof known));
  return known;
}

/// Fills the caller's struct as far as it goes, with zeros for the fields that this release lacks.
template <class Struct>
void write_struct(Struct* place, Struct value, std::string_view name) {
  if (place == nullptr) refuse_null(name);
  std::memcpy(&value.size, place, sizeof value.size);
  check_struct_size(value.size, name);
  std::memset(place, 0, value.size);
  std::memcpy(place, &value, std::min(value.size, sizeof value));
}

/// One of C's constants from 0 to `last`, as the C++ enumeration that has the same numbers.
template <class Enumeration>
Enumeration choice_of(std::int64_t value, Enumeration last, std::string_view name) {
  if (value < 0 || value > static_cast<std::int64_t>(last)) {
    base::fail(Errc::invalid_argument, "{} is {}, but must be one of its constants, 0 to {}", name, value,
               static_cast<int>(last));
  }
  return static_cast<Enumeration>(value);
}

DType dtype_of(DLDataType dtype, std::string_view name);
Device device_of(const DLDevice& device);

}  // namespace oncejit::c
