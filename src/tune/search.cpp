// Engine::tune: compile every candidate, then on each trial check them against the default and time them.
#include <algorithm>
#include <random>

#include <oncejit/engine.hpp>

#include "base/text.hpp"
#include "jit/engine_state.hpp"
#include "tune/ranking.hpp"
#include "tune/trial_memory.hpp"

namespace oncejit {
namespace tune {
namespace {

using Status = Candidate::Status;
using namespace std::chrono_literals;

constexpr std::size_t most_candidates = 512;
constexpr std::size_t longest_problem = 2000;  // it is stored, and a compiler's log can run to megabytes
constexpr unsigned least_rounds = 5;
/// A trial too small to fill the working set with these is bound by its launches, not by memory.
constexpr std::size_t most_copies = 1024;
/// A batch lasts long enough that starting it and waiting for it, some 10 microseconds, do not count.
constexpr auto batch_time = 2ms;
constexpr std::size_t least_batch = 4;
constexpr std::size_t most_batch = 2048;

/// The default, then every other specialization that the search covers.
std::vector<Kernel> candidates_of(jit::Specialization& untuned, const Settings& only) {
  const Template loaded(untuned.owner());
  Settings wanted = only;
  for (std::size_t i = 0; i < loaded.parameters().size(); ++i) {
    const Parameter& parameter = loaded.parameters()[i];
    const bool is_narrowed =
        std::ranges::find(only, parameter.name, &Settings::value_type::first) != only.end();
    if (is_narrowed && !parameter.tunable) {
      base::fail(Errc::invalid_argument, "{}: {} is not tunable; set it in the kernel that is tuned",
                 loaded.name(), parameter.name);
    }
    if (!parameter.tunable) wanted.push_back(untuned.settings()[i]);
    if (!parameter.tunable || is_narrowed) continue;
    for (const auto& value : parameter.values) wanted.emplace_back(parameter.name, value);
  }
  std::vector<Kernel> kernels = loaded.specializations(wanted);
  std::erase(kernels, Kernel(untuned));
  kernels.insert(kernels.begin(), Kernel(untuned));
  if (kernels.size() > most_candidates) {
    base::fail(Errc::invalid_argument,
               "{}: that is {} candidates, and the limit is {}; search only some values", loaded.name(),
               kernels.size(), most_candidates);
  }
  return kernels;
}

Settings tunable_values(const Kernel& kernel) {
  Settings values;
  for (std::size_t i = 0; i < kernel.settings().size(); ++i) {
    if (kernel.origin().parameters()[i].tunable) values.push_back(kernel.settings()[i]);
  }
  return values;
}

/// A trial's buffers, with what launches on them.
struct Copy {
  Copy(const Engine& engine, const Trial& trial) : memory(engine), launch(trial.set_up(memory)) {}

  TrialMemory memory;
  Trial::Launcher launch;
};

class Search {
 public:
  Search(Engine& engine, const Kernel& kernel, std::span<const Trial> trials, const TuneOptions& options)
      : engine_(engine),
        trials_(trials),
        options_(options),
        untuned_(kernel.specialization().owner().copy_for_trials().untuned(kernel.specialization())),
        kernels_(candidates_of(untuned_, options.only)),
        device_(engine.device()),
        timed_(options.clock || device_.target.platform() != Platform::host),
        samples_(kernels_.size(), Samples(trials.size())) {
    const jit::Recipe& recipe = untuned_.owner().recipe();
    result_ = {recipe.name(), recipe.sources().hash(), recipe.options().compiler_options, untuned_.settings(),
               device_.name,  device_.target.name()};
    for (const Trial& trial : trials) result_.trials.push_back(trial.label);
    for (const Kernel& each : kernels_)
      result_.candidates.push_back({tunable_values(each), timed_ ? Status::timed : Status::checked});
    // They take the entry point that the caller gave.
    for (const auto& name : kernel.origin().entry_points()) {
      if (kernel.entry(name) != kernel) continue;
      for (Kernel& each : kernels_) each = each.entry(name);
    }
  }

  Tuning run() {
    compile();
    for (std::size_t trial = 0; trial < trials_.size(); ++trial) {
      std::deque<Copy> copies;
      check(copies.emplace_back(engine_, trials_[trial]), trials_[trial].label);
      if (timed_) time(copies, trial);
    }
    rank(result_, samples_);
    result_.created = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
    return std::move(result_);
  }

 private:
  void step_done(const std::string& step) {
    const std::size_t total = kernels_.size() + (trials_.size() * (timed_ ? 1 + options_.rounds : 1));
    if (options_.progress) options_.progress(step, ++steps_done_, total);
  }

  void drop(std::size_t index, Status status, const std::string& problem) {
    result_.candidates[index].status = status;
    result_.candidates[index].problem = problem.substr(0, longest_problem);
  }

  /// The candidates that are still in, the default first.
  [[nodiscard]] std::vector<std::size_t> remaining() const {
    std::vector<std::size_t> indices;
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      if (result_.candidates[i].status <= Status::checked) indices.push_back(i);
    }
    return indices;
  }

  /// An operation that specializes the kernel's template for itself then gets this candidate too.
  const Kernel& select(std::size_t index) {
    untuned_.choose(kernels_[index].specialization());
    return kernels_[index];
  }

  void compile() {
    const auto progress = [&](const WarmItem& item, std::size_t, std::size_t) {
      step_done("compiled " + item.label());
    };
    const WarmReport report = engine_.warm(kernels_, {{device_.target}, options_.jobs, progress});
    if (const auto& failure = report.items[0].failure) throw Error(*failure);
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      const auto& failure = report.items[i].failure;
      // Any other cause, such as a frozen engine, says nothing about the candidate.
      if (failure && failure->code() != Errc::compile_failed) throw Error(*failure);
      if (failure) drop(i, Status::failed, failure->what());
    }
  }

  void check(Copy& copy, const std::string& label) {
    const auto before = copy.memory.read();
    copy.launch(select(0));
    engine_.synchronize();
    const auto expected = copy.memory.read();
    if (expected == before) {
      base::fail(Errc::invalid_argument,
                 "{}: the trial '{}' changed no scratch buffer, so candidates cannot be checked; launch the "
                 "candidate with its output in one",
                 result_.name, label);
    }
    copy.memory.restore();
    for (const std::size_t index : remaining()) {
      if (index != 0) check_candidate(copy, label, index, expected);
    }
    step_done("checked " + label);
  }

  void check_candidate(Copy& copy, const std::string& label, std::size_t index,
                       const TrialMemory::Contents& expected) {
    try {
      copy.launch(select(index));
      engine_.synchronize();
      if (const auto difference = copy.memory.difference_from(expected, options_.tolerance))
        drop(index, Status::wrong, base::format("on {}, {}", label, *difference));
    } catch (const Error& error) {
      drop(index, Status::failed, base::format("on {}, {}", label, error.what()));
    }
    try {
      copy.memory.restore();
    } catch (const Error& error) {
      base::fail(error.code(), "{} left the device unusable: {}; mend it, or search only the other values",
                 jit::describe(result_.name, kernels_[index].settings()), error.what());
    }
  }

  [[nodiscard]] std::chrono::nanoseconds time_of(const std::function<void()>& work) const {
    if (!options_.clock) return time_on(device_, nullptr, work);
    const auto start = options_.clock();
    work();
    engine_.synchronize();
    return options_.clock() - start;
  }

  void time(std::deque<Copy>& copies, std::size_t trial) {
    const std::size_t size = copies[0].memory.size_bytes();
    while (copies.size() * size < options_.working_set && copies.size() < most_copies)
      copies.emplace_back(engine_, trials_[trial]);

    std::size_t launches = 0;  // it runs on from batch to batch, so a copy's turn comes as seldom as it can
    const auto time_batch = [&](std::size_t index, std::size_t count) {
      const Kernel& kernel = select(index);
      const auto launch_all = [&] {
        for (std::size_t i = 0; i < count; ++i) copies[launches++ % copies.size()].launch(kernel);
      };
      return std::max(1ns, time_of(launch_all));
    };
    std::vector<std::size_t> order = remaining();
    // A launcher may prepare something the first time that it meets a candidate. This also wakes the device,
    // which idled while the copies were made.
    for (const std::size_t index : order) time_batch(index, copies.size());
    std::size_t batch = least_batch;
    while (batch < most_batch && time_batch(0, batch) < batch_time) batch *= 2;

    std::mt19937 random(trial);
    for (unsigned round = 0; round < options_.rounds; ++round) {
      std::ranges::shuffle(order, random);  // so that none always runs in another's wake
      for (const std::size_t index : order) {
        samples_[index][trial].push_back(static_cast<double>(time_batch(index, batch).count()) /
                                         static_cast<double>(batch));
      }
      step_done("timed " + trials_[trial].label);
    }
  }

  Engine& engine_;
  std::span<const Trial> trials_;
  const TuneOptions& options_;
  jit::Specialization& untuned_;  // of the copy for trials, as the kernels are
  std::vector<Kernel> kernels_;
  const DeviceInfo& device_;
  bool timed_;
  std::vector<Samples> samples_;
  Tuning result_;
  std::size_t steps_done_ = 0;
};

}  // namespace
}  // namespace tune

Tuning Engine::tune(const Kernel& kernel, std::span<const Trial> trials, const TuneOptions& options) {
  jit::LoadedTemplate& owner = kernel.specialization().owner();
  const auto require = [&](bool condition, std::string_view problem) {
    if (!condition) base::fail(Errc::invalid_argument, "cannot tune {}: {}", owner.recipe().name(), problem);
  };
  require(&owner.engine() == state_, "another engine loaded it; tune it there");
  require(owner.has_tunables(),
          "it has no tunable parameter; end a `#pragma oncejit specialize` with `tunable`");
  require(!trials.empty(), "there are no trials; give one for each of a spread of shapes");
  require(options.rounds >= tune::least_rounds,
          "the noise cannot be told from so few rounds; give at least 5");
  require(options.tolerance.value_or(0) >= 0, "the tolerance must be a number from 0");

  Tuning result = tune::Search(*this, kernel, trials, options).run();
  if (result.candidates[0].status == Candidate::Status::timed)
    state_->winners().adopt(owner.untuned(kernel.specialization()), result);
  return result;
}

}  // namespace oncejit
