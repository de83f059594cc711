// The parts of the module `oncejit._native`, which module.cpp puts together.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nanobind/nanobind.h>

#include <oncejit/error.hpp>

namespace oncejit::python {

namespace nb = nanobind;

void bind_records(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_deployment(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_testing(nb::module_& module);

/// The instance of `oncejit.Error` that Python is given for it.
nb::object to_exception(const Error& error);
/// The reverse. Nothing for any other exception.
std::optional<Error> to_error(nb::handle exception);
/// Text from the library, where a path or a compiler's message may hold bytes that are not UTF-8.
nb::str to_text(std::string_view bytes);
/// `torch.Tensor`, `list`
std::string type_name_of(nb::handle object);
/// Throws `Errc::invalid_argument`.
[[noreturn]] void refuse(const std::string& message);

}  // namespace oncejit::python
