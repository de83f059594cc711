#include "jit/specialization.hpp"

#include <map>

#include "jit/loaded_template.hpp"

namespace oncejit::jit {

const Module& Specialization::load(Context& context, const Binary& binary) {
  // A captured graph may point into a module, so none is ever unloaded. They are shared by all engines, so
  // that their number is bounded by the binaries and the contexts.
  static base::Mutex mutex;  // guards `loaded`, and writes to every specialization's `modules_`
  const std::scoped_lock lock(mutex);
  static auto& loaded = *new std::map<std::pair<const Context*, Key>, const Module>;
  if (const auto* module = module_in(context)) return *module;

  const std::pair<const Context*, Key> place{&context, binary.record.request.key()};
  auto found = loaded.find(place);
  if (found == loaded.end()) {
    const observe::Stopwatch loading;
    found = loaded.emplace(place, Module{binary.entry_points, context.load(binary)}).first;
    owner_.counters().add({.module_loads = 1, .load_ns = loading.nanoseconds()});
  }
  modules_.insert(reinterpret_cast<std::uintptr_t>(&context), found->second);
  return found->second;
}

}  // namespace oncejit::jit
