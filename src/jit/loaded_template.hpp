#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/append_only_map.hpp"
#include "base/fork.hpp"
#include "jit/recipe.hpp"
#include "jit/specialization.hpp"
#include "observe/live_counters.hpp"

namespace oncejit::jit {

class EngineState;

/// What a `Template` points to: the recipe, and the table from parameter values to specializations.
class LoadedTemplate {
 public:
  LoadedTemplate(EngineState& engine, Recipe recipe, observe::LiveCounters& counters);

  [[nodiscard]] EngineState& engine() const { return engine_; }
  [[nodiscard]] const Recipe& recipe() const { return recipe_; }
  [[nodiscard]] observe::LiveCounters& counters() const { return counters_; }

  /// For a specialization that has been asked for before, this only compares numbers.
  Specialization& specialize(std::span<const Setting> settings);
  [[nodiscard]] bool allows(const Setting& setting) const;
  std::vector<Specialization*> specializations(const Settings& fixed);

  [[nodiscard]] bool has_tunables() const { return without_tunables_ == required_; }
  /// The one that differs from `variant` only in having the tunable parameters at their defaults.
  Specialization& untuned(const Specialization& variant);
  /// A copy that shares this one's binaries. Tuning has its `specialize` give one candidate after another,
  /// while other threads go on with the original. Its launches are not recorded as uses.
  LoadedTemplate& copy_for_trials();
  [[nodiscard]] bool is_for_trials() const { return for_trials_; }

  /// The parameter's place among the declarations.
  [[nodiscard]] std::size_t parameter_index(const Name& name) const {
    for (const Axis& axis : axes_) {
      if (axis.name_id == name.id) return static_cast<std::size_t>(&axis - axes_.data());
    }
    refuse_name(name);
  }
  [[nodiscard]] std::size_t entry_index(Name name) const;

  /// The recipe for this compiler. The vendor's headers are read once.
  const Build& build_for(Compiler& compiler);

 private:
  /// A parameter's domain. A specialization's number has one digit for each, in a mixed radix.
  struct Axis {
    std::uint64_t name_id = 0;
    std::uint64_t weight = 1;
    Value::Kind kind = Value::Kind::integer;
    std::vector<std::uint64_t> values;

    /// `values.size()` for a value outside the domain.
    [[nodiscard]] std::size_t digit_of(const Value& value) const;
  };

  [[nodiscard]] std::size_t checked_digit(std::size_t parameter, const Value& value) const;
  [[nodiscard, gnu::cold]] std::size_t digit_of_alias(std::size_t parameter, const Value& value) const;
  [[noreturn]] void refuse(std::size_t parameter, std::string_view problem) const;
  [[noreturn]] void refuse_name(Name name) const;
  [[noreturn]] void refuse_value(std::size_t parameter, const Value& value) const;
  Specialization& numbered(std::uint64_t number);

  EngineState& engine_;
  Recipe recipe_;
  observe::LiveCounters& counters_;
  std::vector<Axis> axes_;
  std::uint64_t required_ = 0;                          // a bit for each parameter that has no default
  std::uint64_t without_tunables_ = ~std::uint64_t{0};  // the same, unless that is every parameter
  bool for_trials_ = false;
  std::vector<std::uint64_t> entry_ids_;
  base::AppendOnlyMap<Specialization> table_;

  base::Mutex mutex_;  // guards the two below, and writes to `table_`
  std::deque<Specialization> specializations_;
  std::vector<std::unique_ptr<LoadedTemplate>> copies_;
  base::Mutex builds_mutex_;  // guards `builds_`
  std::vector<std::pair<const Compiler*, std::unique_ptr<const Build>>> builds_;
};

}  // namespace oncejit::jit
