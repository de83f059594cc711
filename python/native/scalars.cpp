#include "scalars.hpp"

#include <cstring>
#include <memory>

namespace oncejit::python {
namespace {

constexpr std::size_t most_struct_bytes = 32764;  // CUDA's limit on all of a kernel's parameters

Argument integer_argument(nb::handle given) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(given.ptr(), &overflow);
  if (overflow == 0) return value;
  std::uint64_t large = 0;
  if (!nb::try_cast(given, large))
    refuse("this integer has more than 64 bits; give a float, or a smaller one");
  return large;
}

/// `code` is a format of Python's `struct` module.
std::optional<Argument> number_in(char code, const void* bytes, std::size_t size) {
  if (std::string_view("?bhilqnBHILQNefdP").find(code) == std::string_view::npos) return std::nullopt;
  if (size == 0 || size > sizeof(std::uint64_t)) return std::nullopt;
  if (code == 'e' || code == 'f' || code == 'd')
    return read_float(size == 2 ? f16 : size == 4 ? f32 : f64, bytes);
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes, size);
  if (code == '?') return bits != 0;
  if (code == 'P') return reinterpret_cast<void*>(bits);
  if (code < 'a') return bits;  // the unsigned codes are capitals
  const std::size_t unused = 64 - (8 * size);
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

}  // namespace

std::optional<Argument> builtin_argument(nb::handle given) {
  if (PyBool_Check(given.ptr())) return given.is(Py_True);
  if (PyFloat_CheckExact(given.ptr())) return PyFloat_AsDouble(given.ptr());
  if (given.is_none()) return nullptr;
  if (PyLong_Check(given.ptr())) return integer_argument(given);
  return std::nullopt;
}

Argument buffer_argument(nb::handle given, std::pmr::memory_resource& memory) {
  if (PyFloat_Check(given.ptr())) return PyFloat_AsDouble(given.ptr());
  Py_buffer buffer;
  if (PyObject_GetBuffer(given.ptr(), &buffer, PyBUF_ND | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    if (PyTuple_Check(given.ptr()))
      refuse("a kernel cannot take a tuple; unpack it, as in launch(grid, block, *arguments)");
    refuse("a kernel cannot take this " + type_name_of(given) +
           "; give an array, a number, None, or a struct as bytes or from ctypes");
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held(&buffer, PyBuffer_Release);
  const auto size = static_cast<std::size_t>(buffer.len);
  if (buffer.ndim == 0 && buffer.format != nullptr) {
    std::string_view format = buffer.format;
    if (format.find_first_of("<=@") == 0) format.remove_prefix(1);
    if (const auto number = format.size() == 1 ? number_in(format[0], buffer.buf, size) : std::nullopt)
      return *number;
  }
  if (size > most_struct_bytes) {
    refuse("this " + type_name_of(given) + " has " + std::to_string(size) +
           " bytes, too many for a struct passed by value; put them in an array");
  }
  return {{.size = static_cast<std::uint32_t>(size)},
          std::memcpy(memory.allocate(size + 1), buffer.buf, size)};
}

}  // namespace oncejit::python
