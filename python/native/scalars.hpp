// The launch arguments that are passed by value.
#pragma once

#include <memory_resource>
#include <optional>

#include <oncejit/argument.hpp>

#include "bindings.hpp"

namespace oncejit::python {

/// For an int, a float, a bool, or None, which is a null pointer.
std::optional<Argument> builtin_argument(nb::handle given);

/// For a number or a pointer of NumPy's or ctypes'. Any other buffer is a struct, which is copied into
/// `memory`.
Argument buffer_argument(nb::handle given, std::pmr::memory_resource& memory);

}  // namespace oncejit::python
