#include "jit/loaded_template.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "jit/engine_state.hpp"

namespace oncejit::jit {
namespace {

constexpr std::size_t most_listed_specializations = 100'000;

/// A domain keeps these names, because they are types of their own, and their dtypes pick them.
constexpr std::array<std::pair<Name, DType>, 5> vendor_type_names{{{Name("half"), f16},
                                                                   {Name("__half"), f16},
                                                                   {Name("nv_bfloat16"), bf16},
                                                                   {Name("__nv_bfloat16"), bf16},
                                                                   {Name("__hip_bfloat16"), bf16}}};

/// `value` under the name that a domain of these values has for it.
Value as_listed(const Value& value, std::span<const std::uint64_t> listed) {
  for (const auto& [name, dtype] : cpp_type_names) {
    if (value == Value(name)) return dtype;
  }
  for (const auto& [name, dtype] : vendor_type_names) {
    if (value == Value(dtype) && std::ranges::count(listed, name.id) != 0) return name;
  }
  return value;
}

}  // namespace

LoadedTemplate::LoadedTemplate(EngineState& engine, Recipe recipe, observe::LiveCounters& counters)
    : engine_(engine), recipe_(std::move(recipe)), counters_(counters) {
  std::uint64_t weight = 1;
  for (const auto& parameter : recipe_.declarations().parameters) {
    if (!parameter.tunable) required_ |= std::uint64_t{1} << axes_.size();
    Axis axis{
        .name_id = Name(parameter.name).id, .weight = weight, .kind = parse_value(parameter.values[0]).kind};
    for (const auto& value : parameter.values) axis.values.push_back(parse_value(value).bits);
    weight *= axis.values.size();
    axes_.push_back(std::move(axis));
  }
  if (std::cmp_less(std::popcount(required_), axes_.size())) without_tunables_ = required_;
  for (const auto& name : recipe_.declarations().entry_points) entry_ids_.push_back(Name(name).id);
}

inline std::size_t LoadedTemplate::Axis::digit_of(const Value& value) const {
  if (value.kind != kind) return values.size();
  return static_cast<std::size_t>(std::ranges::find(values, value.bits) - values.begin());
}

inline std::size_t LoadedTemplate::checked_digit(std::size_t parameter, const Value& value) const {
  const std::size_t digit = axes_[parameter].digit_of(value);
  return digit < axes_[parameter].values.size() ? digit : digit_of_alias(parameter, value);
}

std::size_t LoadedTemplate::digit_of_alias(std::size_t parameter, const Value& value) const {
  const std::size_t digit = axes_[parameter].digit_of(as_listed(value, axes_[parameter].values));
  if (digit == axes_[parameter].values.size()) refuse_value(parameter, value);
  return digit;
}

Specialization& LoadedTemplate::specialize(std::span<const Setting> settings) {
  std::uint64_t number = 0;
  std::uint64_t given = 0;
  for (const auto& [name, value] : settings) {
    const std::size_t parameter = parameter_index(name);
    const std::uint64_t bit = std::uint64_t{1} << parameter;
    if ((given & bit) != 0) refuse(parameter, "is given twice");
    given |= bit;
    number += checked_digit(parameter, value) * axes_[parameter].weight;
  }
  if ((required_ & ~given) != 0) refuse(std::countr_zero(required_ & ~given), "has no value");
  Specialization* found = table_.find(number);
  if (found == nullptr) found = &numbered(number);
  // A winner's values were measured together, so none is taken where the caller sets some.
  if (given != without_tunables_) return *found;
  Specialization* const chosen = found->choice();
  return chosen != nullptr ? *chosen : engine_.winners().choose(*found);
}

Specialization& LoadedTemplate::untuned(const Specialization& variant) {
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    if (((required_ >> i) & 1U) != 0) number += axes_[i].digit_of(variant.values()[i]) * axes_[i].weight;
  }
  return numbered(number);
}

LoadedTemplate& LoadedTemplate::copy_for_trials() {
  auto copy = std::make_unique<LoadedTemplate>(engine_, recipe_, counters_);
  copy->for_trials_ = true;
  const std::scoped_lock lock(mutex_);
  return *copies_.emplace_back(std::move(copy));
}

bool LoadedTemplate::allows(const Setting& setting) const {
  const Axis& axis = axes_[parameter_index(setting.name)];
  return axis.digit_of(as_listed(setting.value, axis.values)) < axis.values.size();
}

std::vector<Specialization*> LoadedTemplate::specializations(const Settings& fixed) {
  std::vector<std::uint64_t> chosen(axes_.size());  // for each parameter, a bit for each digit
  for (const auto& [name, value] : fixed) {
    const std::size_t parameter = parameter_index(name);
    chosen[parameter] |= std::uint64_t{1} << checked_digit(parameter, parse_value(value));
  }

  std::vector<std::uint64_t> numbers{0};
  for (std::size_t parameter = 0; parameter < axes_.size(); ++parameter) {
    if (chosen[parameter] == 0)
      chosen[parameter] = ((required_ >> parameter) & 1U) != 0 ? ~std::uint64_t{0} : 1;
    std::vector<std::uint64_t> longer;
    for (const auto number : numbers) {
      for (std::size_t digit = 0; digit < axes_[parameter].values.size(); ++digit) {
        if (((chosen[parameter] >> digit) & 1U) != 0)
          longer.push_back(number + (digit * axes_[parameter].weight));
      }
    }
    if (longer.size() > most_listed_specializations) {
      base::fail(Errc::invalid_argument,
                 "{}: that is more than {} specializations; give values for more parameters", recipe_.name(),
                 most_listed_specializations);
    }
    numbers = std::move(longer);
  }

  std::vector<Specialization*> found(numbers.size());
  std::ranges::transform(numbers, found.begin(), [&](std::uint64_t number) { return &numbered(number); });
  return found;
}

void LoadedTemplate::refuse_name(Name name) const {
  const auto& parameters = recipe_.declarations().parameters;
  const auto names = recipe_.declarations().parameter_names();
  base::fail(Errc::invalid_argument,
             "{}:{}: {} has no parameter '{}'; it declares {}. A shape goes to the launch, as an argument",
             recipe_.origin().path.native(),
             parameters.empty() ? recipe_.declarations().entry_point_lines[0] : parameters[0].line,
             recipe_.name(), name.text, names.empty() ? "none" : base::join(names, ", "));
}

std::size_t LoadedTemplate::entry_index(Name name) const {
  const auto found = std::ranges::find(entry_ids_, name.id);
  if (found != entry_ids_.end()) return static_cast<std::size_t>(found - entry_ids_.begin());
  const auto& declarations = recipe_.declarations();
  base::fail(Errc::invalid_argument, "{}:{}: {} has no kernel '{}'; it declares {}",
             recipe_.origin().path.native(), declarations.entry_point_lines[0], recipe_.name(), name.text,
             base::join(declarations.entry_points, ", "));
}

void LoadedTemplate::refuse_value(std::size_t parameter, const Value& value) const {
  refuse(parameter, base::format("is {}, which its declaration does not list", spelling_of(value)));
}

void LoadedTemplate::refuse(std::size_t parameter, std::string_view problem) const {
  const Parameter& declared = recipe_.declarations().parameters[parameter];
  base::fail(Errc::invalid_argument, "{}:{}: {} {}; give one of {}", recipe_.origin().path.native(),
             declared.line, declared.name, problem, base::join(declared.values, " "));
}

Specialization& LoadedTemplate::numbered(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  if (auto* known = table_.find(number)) return *known;
  Settings settings;
  std::vector<Value> values;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    const Parameter& parameter = recipe_.declarations().parameters[i];
    const std::string& value = parameter.values[number / axes_[i].weight % parameter.values.size()];
    settings.emplace_back(parameter.name, value);
    values.push_back(parse_value(value));
  }
  table_.insert(number, specializations_.emplace_back(*this, std::move(settings), std::move(values)));
  return specializations_.back();
}

const Build& LoadedTemplate::build_for(Compiler& compiler) {
  const std::scoped_lock lock(builds_mutex_);
  for (const auto& [known, build] : builds_) {
    if (known == &compiler) return *build;
  }
  return *builds_.emplace_back(&compiler, std::make_unique<const Build>(recipe_, compiler)).second;
}

}  // namespace oncejit::jit
