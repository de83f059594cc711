// What `oncejit.testing` is built on.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <oncejit/testing.hpp>

#include "bindings.hpp"

namespace oncejit::python {

void bind_testing(nb::module_& module) {
  nb::class_<testing::Verdict>(module, "Verdict")
      .def_ro("passed", &testing::Verdict::passed)
      .def_prop_ro("message", [](const testing::Verdict& self) { return to_text(self.message); });
  nb::class_<testing::Scope>(module, "Scope")
      .def(nb::init<>())
      .def("stop", &testing::Scope::stop)
      .def("compiles", &testing::Scope::compiles)
      .def("specializations", &testing::Scope::specializations)
      .def("at_most", &testing::Scope::at_most);
  module.def("sweep", [](const std::vector<std::string>& labels, const nb::callable& run) {
    return testing::sweep_labelled(labels, [&](std::size_t index) { run(index); });
  });
}

}  // namespace oncejit::python
