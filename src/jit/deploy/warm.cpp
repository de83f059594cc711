// The members of `Engine` that turn a manifest or a list of kernels into work: `warm` and `freeze`.
#include <algorithm>
#include <set>

#include <oncejit/engine.hpp>

#include "base/text.hpp"
#include "jit/deploy/warm_run.hpp"
#include "jit/engine_state.hpp"

namespace oncejit {
namespace {

constexpr std::size_t most_warm_items = 1'000'000;

std::vector<Target> targets_of_devices(const Engine& engine) {
  std::vector<Target> targets;
  for (const auto& device : engine.devices()) targets.push_back(device.target);
  return targets;
}

jit::Recipe recipe_of(const Manifest::Entry& entry) {
  if (entry.kind == Manifest::Entry::Kind::builtin) return jit::builtin_recipe(entry.name, entry.options);
  if (entry.kind == Manifest::Entry::Kind::file) return jit::file_recipe(entry.file, entry.options);
  return jit::source_recipe(entry.name, entry.source, entry.options);
}

/// Each specialization once for each target, in the order asked.
class WarmPlan {
 public:
  WarmPlan(const Engine& engine, const std::vector<Target>& targets) {
    for (const auto& target : targets.empty() ? targets_of_devices(engine) : targets) {
      if (std::ranges::find(targets_, target) == targets_.end()) targets_.push_back(target);
    }
    if (targets_.empty()) {
      throw Error(
          Errc::invalid_argument,
          "no target is named, and this machine has no GPU to take one from; name one, such as sm_90");
    }
  }

  WarmPlan& add(std::span<const Kernel> kernels) {
    for (const Kernel& kernel : kernels) {
      jit::Specialization& specialization = kernel.specialization();
      if (!planned_.insert(&specialization).second) continue;
      const jit::Recipe& recipe = specialization.owner().recipe();
      for (const auto& target : targets_) {
        tasks_.push_back({{.name = recipe.name(),
                           .settings = kernel.settings(),
                           .options = recipe.options().compiler_options,
                           .target = target.name()},
                          &specialization});
      }
      if (tasks_.size() > most_warm_items) {
        base::fail(Errc::invalid_argument, "that is more than {} binaries; give values for more parameters",
                   most_warm_items);
      }
    }
    return *this;
  }

  WarmPlan& add(const Manifest& manifest, jit::EngineState& engine) {
    for (const auto& entry : manifest.templates) {
      const std::string name =
          entry.kind == Manifest::Entry::Kind::file ? entry.file.stem().native() : entry.name;
      const auto loaded =
          unless_refused(name, {}, [&] { return Template(engine.add_declared(recipe_of(entry))); });
      if (!loaded) continue;
      for (const auto& settings : entry.specializations) {
        if (const auto kernels =
                unless_refused(name, settings, [&] { return loaded->specializations(settings); }))
          add(*kernels);
      }
    }
    return *this;
  }

  std::vector<jit::WarmTask> take() { return std::move(tasks_); }

 private:
  /// A refusal becomes an item of its own, so that the rest goes on.
  template <class Make>
  std::optional<std::invoke_result_t<Make>> unless_refused(const std::string& name, const Settings& settings,
                                                           const Make& make) {
    try {
      return make();
    } catch (const Error& error) {
      tasks_.push_back({{.name = name, .settings = settings, .failure = error}});
      return std::nullopt;
    }
  }

  std::vector<Target> targets_;
  std::set<const jit::Specialization*> planned_;
  std::vector<jit::WarmTask> tasks_;
};

std::vector<jit::WarmTask> plan_manifest(const Engine& engine, jit::EngineState& state,
                                         const Manifest& manifest, const WarmOptions& options) {
  return WarmPlan(engine, options.targets.empty() ? manifest.targets : options.targets)
      .add(manifest, state)
      .take();
}

/// A kernel that `specialize` gave as this GPU's winner is not what it gives on the machines of a named
/// target, so the untuned one is warmed too.
std::vector<jit::WarmTask> plan_kernels(const Engine& engine, jit::EngineState& state,
                                        std::span<const Kernel> kernels, const WarmOptions& options) {
  WarmPlan plan(engine, options.targets);
  plan.add(kernels);
  if (options.targets.empty() || state.fetcher().frozen()) return plan.take();
  for (const Kernel& kernel : kernels) {
    jit::Specialization& untuned = kernel.specialization().owner().untuned(kernel.specialization());
    if (untuned.choice() == &kernel.specialization()) plan.add(std::array{Kernel(untuned)});
  }
  return plan.take();
}

}  // namespace

WarmReport Engine::warm(const Manifest& manifest, const WarmOptions& options) {
  return jit::WarmRun::run(*state_, plan_manifest(*this, *state_, manifest, options), options);
}

WarmReport Engine::warm(std::span<const Kernel> kernels, const WarmOptions& options) {
  return jit::WarmRun::run(*state_, plan_kernels(*this, *state_, kernels, options), options);
}

Warming Engine::warm_in_background(const Manifest& manifest, const WarmOptions& options) {
  return jit::WarmRun::start(*state_, plan_manifest(*this, *state_, manifest, options), options);
}

Warming Engine::warm_in_background(std::span<const Kernel> kernels, const WarmOptions& options) {
  return jit::WarmRun::start(*state_, plan_kernels(*this, *state_, kernels, options), options);
}

void Engine::freeze() { state_->fetcher().freeze(); }

void Engine::freeze(const Manifest& manifest, const std::vector<Target>& targets) {
  freeze();
  const WarmOptions options{.targets = targets.empty() ? targets_of_devices(*this) : targets};
  if (options.targets.empty() && manifest.targets.empty()) {
    throw Error(
        Errc::invalid_argument,
        "the manifest to freeze with lists no target, and this machine has no GPU to take one from; add "
        R"("targets": ["sm_90"] or the like to it, or set ONCEJIT_EMULATE=32 to run on the CPU)");
  }
  // A binary that has been fetched has passed its checksum, and stays in memory.
  const WarmReport report = warm(manifest, options);
  std::string missing;
  for (const auto& item : report.items) {
    if (!item.failure) continue;
    missing += "\n  " + item.label();
    if (item.failure->code() != Errc::frozen) missing += base::format(": {}", item.failure->what());
  }
  if (missing.empty()) return;
  base::fail(
      Errc::frozen,
      "the engine is frozen without {} of the manifest's {} binaries; warm the manifest, or unpack its "
      "bundle, first. Missing:{}",
      report.failures(), report.items.size(), missing);
}

}  // namespace oncejit
