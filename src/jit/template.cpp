#include <oncejit/kernel.hpp>
#include <oncejit/tuning.hpp>

#include "base/text.hpp"
#include "jit/census.hpp"
#include "jit/engine_state.hpp"

namespace oncejit {

Kernel Template::specialize(std::span<const Setting> settings) const {
  jit::Specialization& specialization = loaded_->specialize(settings);
  jit::tell_census(specialization);
  return Kernel(specialization);
}

Kernel Template::specialize_text(const Settings& settings) const {
  std::vector<Setting> parsed;
  parsed.reserve(settings.size());
  for (const auto& [name, value] : settings) parsed.push_back({name, jit::parse_value(value)});
  return specialize(parsed);
}

bool Template::allows(const Setting& setting) const { return loaded_->allows(setting); }

std::vector<Kernel> Template::specializations(const Settings& fixed) const {
  std::vector<Kernel> kernels;
  for (auto* specialization : loaded_->specializations(fixed)) kernels.emplace_back(*specialization);
  return kernels;
}

const DeviceInfo& Template::device(Device device, Stream stream) const {
  return loaded_->engine().context(device, stream).info();
}

const std::string& Template::name() const { return loaded_->recipe().name(); }
const std::vector<Parameter>& Template::parameters() const {
  return loaded_->recipe().declarations().parameters;
}
const std::vector<std::string>& Template::entry_points() const {
  return loaded_->recipe().declarations().entry_points;
}
std::uint64_t Template::bound() const { return loaded_->recipe().declarations().bound; }
Counters Template::counters() const { return loaded_->counters().read(); }

bool Template::matches(const Tuning& tuning) const {
  return tuning.sources == loaded_->recipe().sources().hash() &&
         tuning.options == loaded_->recipe().options().compiler_options;
}

Template Kernel::origin() const { return Template(specialization_->owner()); }

}  // namespace oncejit
