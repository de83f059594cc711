#include "engine.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "gil.hpp"

namespace oncejit::python {
namespace {

using namespace nb::literals;

PyObject* the_default_engine = nullptr;  // owned; the GIL guards it

void set_default_engine(nb::object engine) {
  ++default_engine_number;
  nb::steal(std::exchange(the_default_engine, engine.release().ptr()));
}

}  // namespace

BoundEngine::BoundEngine(Options options) {
  options.run_blocking = [](const std::function<void()>& work) {
    const WithoutGil unlocked;
    work();
  };
  const WithoutGil unlocked;
  engine_.emplace(options);
}

BoundEngine::~BoundEngine() {
  const WithoutGil unlocked;
  engine_.reset();
}

nb::object default_engine() {
  if (the_default_engine == nullptr) {
    nb::object engine = nb::module_::import_("oncejit").attr("Engine")();
    if (the_default_engine == nullptr) set_default_engine(std::move(engine));  // another thread may have won
  }
  return nb::borrow(the_default_engine);
}

void bind_engine(nb::module_& module) {
  nb::class_<BoundEngine>(module, "Engine")
      .def(
          "__init__",
          [](BoundEngine* self, std::optional<std::filesystem::path> cache_dir, std::optional<int> emulate) {
            new (self) BoundEngine({.cache_dir = cache_dir, .emulate = emulate});
          },
          nb::kw_only(), "cache_dir"_a = nb::none(), "emulate"_a = nb::none());
  module.def("default_engine", default_engine);
  module.def("set_default_engine", set_default_engine);
}

}  // namespace oncejit::python
