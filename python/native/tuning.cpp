// Tuning. `oncejit.Engine.tune` calls the function here.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <oncejit/cache.hpp>

#include "engine.hpp"
#include "gil.hpp"
#include "kernels.hpp"

namespace oncejit::python {
namespace {

using namespace nb::literals;
using ScratchArray = nb::ndarray<nb::array_api>;

/// Python may keep this past the set-up that it was made for, so it is emptied then.
struct BoundScratch {
  Scratch* scratch;
  const DeviceInfo& device;

  template <class Take>
  ScratchArray array(DType dtype, const Take& take) const {
    if (scratch == nullptr) refuse("a scratch gives buffers only during the set-up that it was passed to");
    const Buffer& buffer = take(*scratch);
    constexpr std::array kinds{nb::device::cuda::value, nb::device::rocm::value, nb::device::cpu::value};
    const auto& facts = detail::dtypes.at(static_cast<std::size_t>(dtype));
    return {buffer.data(),
            {buffer.size()},
            nb::none(),
            {},
            nb::dlpack::dtype{facts.dlpack_code, static_cast<std::uint8_t>(8 * facts.size), 1},
            kinds.at(static_cast<std::size_t>(device.target.platform())),
            device.index};
  }
};

DType dtype_from(nb::handle given) {
  const std::string name = spelling_from("dtype", given);
  if (!dtype_named(name)) refuse("'" + name + "' is no dtype; give one such as torch.float32 or \"bf16\"");
  return *dtype_named(name);
}

/// The library's own errors stay errors, so that a candidate which cannot launch is only left out.
void call_launcher(nb::handle launcher, const BoundKernel& candidate) try {
  launcher(BoundKernel(candidate));
} catch (const nb::python_error& raised) {
  if (const auto error = to_error(raised.value())) throw Error(*error);
  throw;
}

/// `engine` outlives the trial.
Trial trial_from(std::string label, const nb::callable& set_up, nb::handle engine) {
  return {
      std::move(label), [set_up = Callback(set_up), engine](Scratch& scratch) -> Trial::Launcher {
        std::optional<Callback> launcher;
        set_up.use([&](nb::handle callable) {
          const nb::object bound = nb::cast(BoundScratch{&scratch, nb::cast<BoundEngine&>(engine)->device()});
          const std::unique_ptr<BoundScratch, void (*)(BoundScratch*)> lent(
              nb::inst_ptr<BoundScratch>(bound), [](BoundScratch* held) { held->scratch = nullptr; });
          const nb::object made = callable(bound);
          if (PyCallable_Check(made.ptr()) == 0)
            refuse("set_up gave a " + type_name_of(made) + "; return a function that launches a candidate");
          launcher.emplace(nb::borrow<nb::callable>(made));
        });
        return [launcher, engine](const Kernel& candidate) {
          if (launcher)
            launcher->use(
                [&](nb::handle callable) { call_launcher(callable, {candidate, nb::borrow(engine)}); });
        };
      }};
}

Tuning tune(BoundEngine& engine, const BoundKernel& kernel,
            const std::optional<std::vector<std::pair<std::string, nb::callable>>>& described,
            const nb::dict& only, unsigned jobs, unsigned rounds, std::optional<double> tolerance,
            std::optional<std::size_t> working_set, const nb::callable& progress,
            const std::optional<nb::callable>& clock) {
  TuneOptions options{.only = value_lists_from(only), .jobs = jobs, .rounds = rounds, .tolerance = tolerance};
  options.working_set = working_set.value_or(options.working_set);
  // Running Python code at each step is also what lets Ctrl-C through.
  options.progress = [callback = Callback(progress)](std::string_view step, std::size_t done,
                                                     std::size_t total) {
    callback.use([&](nb::handle callable) { callable(to_text(step), done, total); });
  };
  if (clock) {
    options.clock = [callback = Callback(*clock)] {
      std::int64_t now = 0;
      callback.use([&](nb::handle callable) { now = nb::cast<std::int64_t>(nb::int_(callable())); });
      return std::chrono::nanoseconds(now);
    };
  }
  std::vector<Trial> trials;
  if (described) {
    for (const auto& [label, set_up] : *described) trials.push_back(trial_from(label, set_up, kernel.engine));
  }
  const WithoutGil unlocked;
  return engine->tune(kernel.handle, described ? trials : builtin_trials(kernel.handle), options);
}

void bind_results(nb::module_& module) {
  nb::class_<Candidate>(module, "Candidate",
                        "One choice of values for the tunable parameters, and how it fared.")
      .def_prop_ro("values", [](const Candidate& self) { return to_dict(self.values); })
      .def_prop_ro("status", [](const Candidate& self) { return name_of(self.status); })
      .def_prop_ro("problem", [](const Candidate& self) { return to_text(self.problem); })
      .def_prop_ro("times_ns",
                   [](const Candidate& self) {
                     std::vector<std::int64_t> counts;
                     for (const auto time : self.times) counts.push_back(time.count());
                     return counts;
                   })
      .def_ro("speedup", &Candidate::speedup)
      .def_ro("noise", &Candidate::noise)
      .def("__repr__", [](const Candidate& self) {
        return to_text("<Candidate " + to_string(self.values) + ": " + std::string(name_of(self.status)) +
                       ">");
      });

  nb::class_<Tuning>(module, "Tuning", "The result of tuning one specialization on one GPU model.")
      .def_prop_ro("name", [](const Tuning& self) { return to_text(self.name); })
      .def_prop_ro("settings", [](const Tuning& self) { return to_dict(self.winning_settings()); })
      .def_prop_ro("device", [](const Tuning& self) { return to_text(self.device); })
      .def_ro("target", &Tuning::target)
      .def_ro("trials", &Tuning::trials)
      .def_prop_ro("candidates", [](const Tuning& self) { return self.candidates; })
      .def_prop_ro("winner", [](const Tuning& self) { return self.candidates[self.winner]; })
      .def("__repr__", [](const Tuning& self) {
        return to_text("<Tuning " + self.name + " " + to_string(self.winning_settings()) + " on " +
                       self.device + ">");
      });
}

}  // namespace

void bind_tuning(nb::module_& module) {
  bind_results(module);
  nb::class_<BoundScratch>(
      module, "Scratch",
      "Gives a trial its device memory, as flat DLPack arrays that last until the trial ends.")
      .def(
          "buffer",
          [](const BoundScratch& self, nb::handle dtype, std::size_t count) {
            const DType type = dtype_from(dtype);
            return self.array(type, [&](Scratch& scratch) -> auto& { return scratch.buffer(type, count); });
          },
          "dtype"_a, "count"_a, nb::rv_policy::reference,
          "For inputs and outputs alike. It holds floats from -1 to 1, or integers that are 0 or 1.")
      .def(
          "upload",
          [](const BoundScratch& self, const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& values) {
            const auto type =
                dtype_from_dlpack(values.dtype().code, values.dtype().bits, values.dtype().lanes);
            if (!type) refuse("upload takes an array of a dtype that templates know");
            const std::span bytes(static_cast<const std::byte*>(values.data()), values.nbytes());
            return self.array(*type, [&](Scratch& scratch) -> auto& { return scratch.upload(*type, bytes); });
          },
          "values"_a, nb::rv_policy::reference,
          "For what must make sense, such as indices: a copy of an array on the CPU.");
  module.def("tune", tune, "engine"_a, "kernel"_a, "trials"_a, "only"_a, "jobs"_a, "rounds"_a, "tolerance"_a,
             "working_set"_a, "progress"_a, "clock"_a);
  module.def(
      "tunings_of", [](BoundEngine& engine) { return Cache(engine->options()).tunings(); }, ReleasesGil());
}

}  // namespace oncejit::python
