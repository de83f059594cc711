// Manifests, warming and freezing. `oncejit.Engine` has methods for the functions here.
#include <thread>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "engine.hpp"
#include "gil.hpp"
#include "kernels.hpp"

namespace oncejit::python {
namespace {

using namespace nb::literals;

std::vector<Target> targets_named(const std::vector<std::string>& names) {
  return {names.begin(), names.end()};
}

Warming start_warming(BoundEngine& engine, const std::variant<Manifest, std::vector<BoundKernel>>& wanted,
                      const std::vector<std::string>& targets, unsigned jobs,
                      std::optional<nb::callable> progress) {
  WarmOptions options{.targets = targets_named(targets), .jobs = jobs};
  if (progress) {
    options.progress = [callback = Callback(*progress)](const WarmItem& item, std::size_t done,
                                                        std::size_t total) {
      callback.use([&](nb::handle callable) { callable(WarmItem(item), done, total); });
    };
  }
  const WithoutGil unlocked;
  if (const auto* manifest = std::get_if<Manifest>(&wanted))
    return engine->warm_in_background(*manifest, options);
  std::vector<Kernel> kernels;
  for (const auto& kernel : std::get<1>(wanted)) kernels.push_back(kernel.handle);
  return engine->warm_in_background(kernels, options);
}

/// Polls, so that Ctrl-C gets through.
WarmReport wait_for_warming(const Warming& warming) {
  while (!warming.done()) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const WithoutGil unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return warming.wait();
}

void bind_reports(nb::module_& module) {
  nb::class_<WarmItem>(module, "WarmItem", "One specialization for one target.")
      .def_prop_ro("name", [](const WarmItem& self) { return to_text(self.name); })
      .def_prop_ro("settings", [](const WarmItem& self) { return to_dict(self.settings); })
      .def_ro("options", &WarmItem::options)
      .def_ro("target", &WarmItem::target)
      .def_prop_ro("outcome",
                   [](const WarmItem& self) { return self.failure ? "failed" : name_of(self.outcome); })
      .def_prop_ro(
          "failure",
          [](const WarmItem& self) { return self.failure ? to_exception(*self.failure) : nb::none(); },
          nb::sig("def failure(self) -> Exception | None"))
      .def("__repr__", [](const WarmItem& self) { return to_text("<WarmItem " + self.label() + ">"); });

  nb::class_<WarmReport>(module, "WarmReport")
      .def_prop_ro("items", [](const WarmReport& self) { return self.items; })
      .def_prop_ro("compiled", [](const WarmReport& self) { return self.count(Outcome::compiled); })
      .def_prop_ro("failures", &WarmReport::failures)
      .def_ro("not_stored", &WarmReport::not_stored,
              "Binaries that this process holds and the cache folder does not.")
      .def("__repr__", [](const WarmReport& self) {
        return nb::str("<WarmReport items={} compiled={} failures={} not_stored={}>")
            .format(self.items.size(), self.count(Outcome::compiled), self.failures(), self.not_stored);
      });
}

}  // namespace

void bind_deployment(nb::module_& module) {
  nb::class_<Manifest>(module, "Manifest",
                       "Templates, their specializations and the targets to compile them for.")
      .def_static("read", &Manifest::read, "file"_a, ReleasesGil())
      .def("add_to", &Manifest::add_to, "file"_a, ReleasesGil(),
           "Makes the file, or adds the lines that it lacks and keeps all else.")
      .def("text", &Manifest::text, "file"_a,
           "The text of a new manifest at `file`, to which its paths are relative.");
  bind_reports(module);
  nb::class_<Warming>(module, "Warming",
                      "A warm-up in the background. The engine's end, or the process's, cancels it.")
      .def("done", &Warming::done)
      .def("wait", wait_for_warming)
      .def("cancel", &Warming::cancel, "Starts no further item. Those that are left out fail.");

  module.def("manifest_of", [](BoundEngine& engine) { return engine->manifest(); }, ReleasesGil());
  module.def("start_warming", start_warming, "engine"_a, "wanted"_a, "targets"_a, "jobs"_a, "progress"_a,
             nb::keep_alive<0, 1>());
  module.def(
      "freeze",
      [](BoundEngine& engine, const std::optional<Manifest>& manifest,
         const std::vector<std::string>& targets) {
        manifest ? engine->freeze(*manifest, targets_named(targets)) : engine->freeze();
      },
      "engine"_a, "manifest"_a, "targets"_a, ReleasesGil());
}

}  // namespace oncejit::python
