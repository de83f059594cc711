#pragma once

#include <oncejit/kernel.hpp>

#include "bindings.hpp"

namespace oncejit::python {

/// A handle with the Python object of its engine, whose end would also end its events and log lines.
template <class Handle>
struct WithEngine {
  Handle handle;
  nb::object engine;
};

using BoundTemplate = WithEngine<Template>;
using BoundKernel = WithEngine<Kernel>;

using TextByName = nb::typed<nb::dict, nb::str, nb::str>;
TextByName to_dict(const Settings& settings);

/// A parameter's value as text.
std::string spelling_from(std::string_view parameter, nb::handle given);
/// From a value, or a list of values, for each parameter's name.
Settings value_lists_from(const nb::dict& given);

}  // namespace oncejit::python
