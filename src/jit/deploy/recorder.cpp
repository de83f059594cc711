#include "jit/deploy/recorder.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "jit/deploy/manifest_format.hpp"
#include "jit/loaded_template.hpp"

namespace oncejit::jit {
namespace {

Manifest::Entry entry_for(const Recipe& recipe) {
  using Kind = Manifest::Entry::Kind;
  if (recipe.origin().kind == Origin::Kind::file)
    return {.kind = Kind::file, .file = recipe.origin().path, .options = recipe.options()};
  if (recipe.origin().kind == Origin::Kind::builtin)
    return {.kind = Kind::builtin, .name = recipe.name(), .options = recipe.options()};
  return {.kind = Kind::source, .name = recipe.name(), .source = recipe.text(), .options = recipe.options()};
}

/// Tunable parameters at their defaults are left out, as the program most likely left them.
Settings line_for(const Specialization& specialization) {
  Settings line = specialization.settings();
  if (&specialization.owner().untuned(specialization) != &specialization) return line;
  for (const auto& parameter : specialization.owner().recipe().declarations().parameters) {
    if (parameter.tunable) std::erase(line, std::pair(parameter.name, parameter.values.front()));
  }
  return line;
}

struct Recorded {
  Manifest manifest;
  std::vector<const Recipe*> recipes;  // one for each entry

  explicit Recorded(std::span<const Recorder::Use> uses) {
    std::map<const Recipe*, std::size_t> places;
    std::set<const Specialization*> listed;
    for (const auto& [specialization, target] : uses) {
      // The emulator is no deployment's target.
      auto& targets = manifest.targets;
      if (target.platform() != Platform::host && std::ranges::find(targets, target) == targets.end())
        targets.push_back(target);
      if (!listed.insert(specialization).second) continue;
      const Recipe& recipe = specialization->owner().recipe();
      const auto [place, is_new] = places.try_emplace(&recipe, recipes.size());
      if (is_new) {
        recipes.push_back(&recipe);
        manifest.templates.push_back(entry_for(recipe));
      }
      manifest.templates[place->second].specializations.push_back(line_for(*specialization));
    }
  }

  [[nodiscard]] bool is_implied(std::size_t entry, const Settings::value_type& setting) const {
    const auto& parameters = recipes[entry]->declarations().parameters;
    const Parameter& declared = *std::ranges::find(parameters, setting.first, &Parameter::name);
    return !declared.tunable || declared.values.front() == setting.second;
  }
};

}  // namespace

void Recorder::note(const Specialization& specialization, const Target& target) {
  {
    const std::scoped_lock lock(mutex_);
    if (!seen_.emplace(&specialization, target.name()).second) return;
    uses_.emplace_back(&specialization, target);
  }
  save();
}

Manifest Recorder::manifest() const {
  const std::scoped_lock lock(mutex_);
  return Recorded(uses_).manifest;
}

void Recorder::save() try {
  std::unique_lock lock(mutex_);
  const std::size_t count = uses_.size();
  if (file_.empty() || saved_ == count) return;
  Recorded unsaved{std::span(uses_).subspan(saved_)};
  lock.unlock();

  // A template that no manifest can hold must not keep the others out.
  for (auto& entry : unsaved.manifest.templates) {
    try {
      origin_text(entry, manifest_folder(file_));
    } catch (const Error& error) {
      reporter_.log(LogLevel::warn,
                    base::format("a template is left out of {}: {}", file_.native(), error.what()));
      entry = {};
    }
  }
  merge_into_file(file_, unsaved.manifest,
                  [&](std::size_t entry, const auto& setting) { return unsaved.is_implied(entry, setting); });
  lock.lock();
  saved_ = std::max(saved_, count);
} catch (const std::exception& error) {
  if (!warned_.exchange(true))
    reporter_.log(LogLevel::warn, base::format("the kernels in use are not recorded: {}", error.what()));
}

}  // namespace oncejit::jit
