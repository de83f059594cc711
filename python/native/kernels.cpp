#include "kernels.hpp"

#include <memory_resource>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"
#include "launch.hpp"

namespace oncejit::python {
namespace {

using namespace nb::literals;

/// A name views the text of `given`, or of a string that is kept for good.
Value value_from(std::string_view parameter, nb::handle given) {
  if (PyBool_Check(given.ptr())) return given.is(Py_True);
  if (std::int64_t integer = 0; PyLong_Check(given.ptr()) && nb::try_cast(given, integer)) return integer;
  if (PyUnicode_Check(given.ptr())) return Name(nb::cast<std::string_view>(given));

  static PyObject* const dtype_names = nb::dict().release().ptr();  // the GIL guards it
  if (PyObject* name = PyDict_GetItem(dtype_names, given.ptr())) return value_from(parameter, name);
  const nb::object plain = nb::module_::import_("oncejit._values").attr("plain_value")(parameter, given);
  if (PyUnicode_Check(plain.ptr())) nb::borrow(dtype_names)[given] = plain;
  return value_from(parameter, plain);
}

Settings text_from(const nb::kwargs& given) {
  Settings settings;
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    settings.emplace_back(name, spelling_from(name, value));
  }
  return settings;
}

BoundKernel specialize(const BoundTemplate& self, const nb::kwargs& given) {
  alignas(Setting) std::array<std::byte, 16 * sizeof(Setting)> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<Setting> settings(&memory);
  settings.reserve(given.size());
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string_view>(key);
    settings.push_back({name, value_from(name, value)});
    // The library knows other spellings, such as "float" and "128".
    if (PyUnicode_Check(value.ptr()) && !self.handle.allows(settings.back()))
      return {self.handle.specialize_text(text_from(given)), self.engine};
  }
  return {self.handle.specialize(settings), self.engine};
}

std::vector<BoundKernel> specializations(const BoundTemplate& self, const nb::kwargs& given) {
  std::vector<BoundKernel> kernels;
  for (const Kernel& kernel : self.handle.specializations(value_lists_from(given)))
    kernels.push_back({kernel, self.engine});
  return kernels;
}

/// The overload for a call that `launch` does not take. A `fallback` matches only after every conversion has
/// been tried, so a sound call never comes here.
void refuse_launch(const BoundKernel& /*self*/, nb::fallback /*grid*/, const nb::args& /*arguments*/,
                   const nb::kwargs& keywords) {
  std::string given;
  for (const auto [key, value] : keywords)
    given += (given.empty() ? " with " : ", ") + nb::cast<std::string>(key) + "=" + nb::repr(value).c_str();
  throw nb::type_error(("launch cannot be called" + (given.empty() ? " without a block" : given) +
                        "; write launch(grid, block, *arguments), with any of the keywords shared_bytes and "
                        "device (integers), cooperative, overlap and strided (bools), stream and cluster")
                           .c_str());
}

/// Binds `prepare` or `try_prepare`.
template <auto prepare>
auto prepare_on(const BoundKernel& self, std::optional<int> device) {
  const WithoutGil unlocked;  // the first call may also start the driver
  return (self.handle.*prepare)(device.value_or(Device::current), nullptr);
}

void bind_kernel(nb::module_& module) {
  nb::class_<BoundKernel>(module, "Kernel",
                          "One entry point of one specialization, for any device and any shape.")
      .def(
          "launch",
          [](const BoundKernel& self, nb::handle grid, nb::handle block, const nb::args& arguments,
             std::size_t shared_bytes, nb::handle stream, std::optional<int> device, nb::handle cluster,
             bool cooperative, bool overlap, bool strided) {
            launch_kernel(self.handle,
                          {.grid = extent_from("grid", grid),
                           .block = extent_from("block", block),
                           .shared_bytes = shared_bytes,
                           .device = device.value_or(Device::current),
                           .cluster = cluster.is_none() ? Dim3() : extent_from("cluster", cluster),
                           .cooperative = cooperative,
                           .overlap = overlap},
                          arguments, stream, strided);
          },
          "grid"_a, "block"_a, "arguments"_a, "shared_bytes"_a = 0, "stream"_a = nb::none(),
          "device"_a = nb::none(), "cluster"_a = nb::none(), "cooperative"_a = false, "overlap"_a = false,
          "strided"_a = false,
          "Checks the arguments against the kernel's parameters and queues it, on the arrays' device and "
          "their\n"
          "library's current stream. An array that is not contiguous is refused unless `strided` is set.")
      .def("launch", refuse_launch, "grid"_a, "arguments"_a, "keywords"_a,
           nb::sig("def launch(self, mistake: typing.NoReturn, /) -> None"))
      .def("prepare", prepare_on<&Kernel::prepare>, "device"_a = nb::none(),
           "Gets the binary for the device, from the cache or the compiler, and loads it.")
      .def("try_prepare", prepare_on<&Kernel::try_prepare>, "device"_a = nb::none(),
           "Like `prepare`, but returns False while a background thread gets the binary.")
      .def(
          "compile",
          [](const BoundKernel& self, std::string_view target) {
            return self.handle.compile(Target(target));
          },
          "target"_a, ReleasesGil(), "Gets the binary for any target through the cache. This needs no GPU.")
      .def(
          "entry",
          [](const BoundKernel& self, std::string_view name) {
            return BoundKernel{self.handle.entry(name), self.engine};
          },
          "name"_a, "Another entry point of the same module. `specialize` gives the first one declared.")
      .def(
          "integer", [](const BoundKernel& self, std::string_view name) { return self.handle.integer(name); },
          "parameter"_a, "An integer parameter's value, such as a block size that was left at its default.")
      .def_prop_ro("template",
                   [](const BoundKernel& self) { return BoundTemplate{self.handle.origin(), self.engine}; })
      .def_prop_ro("settings", [](const BoundKernel& self) { return to_dict(self.handle.settings()); })
      .def(
          "__eq__",
          [](const BoundKernel& self, const BoundKernel& other) { return self.handle == other.handle; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__",
           [](const BoundKernel& self) {
             return reinterpret_cast<std::intptr_t>(&self.handle.specialization());
           })
      .def("__repr__", [](const BoundKernel& self) {
        const std::string values = to_string(self.handle.settings());
        return to_text("<Kernel " + self.handle.origin().name() + (values.empty() ? "" : " ") + values + ">");
      });
}

}  // namespace

std::string spelling_from(std::string_view parameter, nb::handle given) {
  return spelling_of(value_from(parameter, given));
}

Settings value_lists_from(const nb::dict& given) {
  Settings fixed;
  for (const auto [key, values] : given) {
    const auto name = nb::cast<std::string>(key);
    const bool several = PyList_Check(values.ptr()) || PyTuple_Check(values.ptr());
    const nb::tuple each = several ? nb::tuple(values) : nb::make_tuple(values);
    if (each.empty()) refuse(name + " has no values; give some, or leave it out for all of them");
    for (const nb::handle value : each) fixed.emplace_back(name, spelling_from(name, value));
  }
  return fixed;
}

TextByName to_dict(const Settings& settings) {
  nb::dict values;
  for (const auto& [name, value] : settings) values[to_text(name)] = to_text(value);
  return values;
}

void bind_kernels(nb::module_& module) {
  nb::class_<Parameter>(module, "Parameter", "A `#pragma oncejit specialize` declaration.")
      .def_ro("name", &Parameter::name)
      .def_ro("values", &Parameter::values)
      .def_ro("tunable", &Parameter::tunable);
  bind_kernel(module);
  nb::class_<BoundTemplate>(module, "Template", "A kernel template, as its files stood when it was loaded.")
      .def("specialize", specialize,
           "Picks a specialization; nothing is compiled yet. Every parameter that is not tunable needs a "
           "value.")
      .def("specializations", specializations,
           "Every specialization with these values, or lists of values. A parameter that is left out takes "
           "each\n"
           "of its values, and a tunable one its default.")
      .def("counters", [](const BoundTemplate& self) { return self.handle.counters(); })
      .def_prop_ro("name", [](const BoundTemplate& self) { return to_text(self.handle.name()); })
      .def_prop_ro("parameters", [](const BoundTemplate& self) { return self.handle.parameters(); })
      .def_prop_ro("entry_points", [](const BoundTemplate& self) { return self.handle.entry_points(); })
      .def_prop_ro(
          "bound", [](const BoundTemplate& self) { return self.handle.bound(); },
          "The most binaries that this template can ever need for one target.")
      .def("__repr__",
           [](const BoundTemplate& self) { return to_text("<Template " + self.handle.name() + ">"); });
}

}  // namespace oncejit::python
