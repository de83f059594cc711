#include "jit/engine_state.hpp"

#include <pthread.h>

#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "jit/exit_gate.hpp"

namespace oncejit::jit {
namespace {

base::Mutex engines_mutex;  // guards what `engines` points to
std::vector<EngineState*>* engines = nullptr;

std::vector<EngineState*> all_engines() {
  const std::scoped_lock lock(engines_mutex);
  return engines != nullptr ? *engines : std::vector<EngineState*>();
}

}  // namespace

void EngineState::wind_down_all() {
  for (auto* engine : all_engines()) engine->wind_down();
}

EngineState& EngineState::create(const Options& options) {
  auto* engine = new EngineState(options.resolved());
  {
    const std::scoped_lock lock(engines_mutex);
    if (engines == nullptr) {
      engines = new std::vector<EngineState*>;
      ::pthread_atfork(nullptr, nullptr, [] {
        for (auto* inherited : all_engines()) inherited->take_unsaved_counters();  // the parent saves those
      });
    }
    engines->push_back(engine);
  }
  arm_exit_gate();
  if (!options.cache_dir && engine->options().cache_dir == "") {
    engine->reporter().log(LogLevel::warn,
                           "HOME is not set, so there is no disk cache; set ONCEJIT_CACHE_DIR");
  }
  return *engine;
}

EngineState::EngineState(const Options& options)
    : options_(options),
      reporter_(options),
      disk_({.dir = options.cache_dir.value_or(""),
             .max_size = options.cache_max_size.value_or(0),
             .shared = options.cache_shared == true,
             .lock_timeout = options.lock_timeout,
             .warn = [this](const std::string& line) { reporter_.log(LogLevel::warn, line); },
             .read_only_dirs = *options.read_only_caches}),
      fetcher_(options_, disk_, reporter_, background_, winners_) {
  options_.log_sink = nullptr;
  options_.on_event = nullptr;
}

void EngineState::wind_down() {
  background_.stop();
  save_counters();
  recorder_.save();
}

void EngineState::close() {
  wind_down();
  reporter_.detach();
  fetcher_.clear();
}

LoadedTemplate& EngineState::add(Recipe&& recipe) {
  cache::Hasher identity;
  identity.add(recipe.name()).add(recipe.origin().path.native()).add(recipe.sources().hash());
  identity.add(recipe.options().compiler_options.size());
  for (const auto& option : recipe.options().compiler_options) identity.add(option);
  for (const auto& dir : recipe.options().include_dirs) identity.add(dir.native());

  std::unique_lock lock(mutex_);
  const auto [counters, new_name] = counters_.try_emplace(recipe.name());
  const auto [place, is_new] =
      templates_.try_emplace(identity.finish(), *this, std::move(recipe), counters->second);
  const auto storm = is_new ? storms_.see(place->second.recipe(), StormDetector::Clock::now()) : std::nullopt;
  if (!storm) return place->second;
  if (storm->refused) templates_.erase(place);  // so that it is refused again
  if (storm->refused && new_name) counters_.erase(counters);
  lock.unlock();
  storm->raise(reporter_);
  return place->second;
}

LoadedTemplate& EngineState::add_declared(Recipe&& recipe) {
  {
    const std::scoped_lock lock(mutex_);
    storms_.declare(recipe);
  }
  return add(std::move(recipe));
}

CountersByTemplate EngineState::counters() const {
  CountersByTemplate counters;
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, live] : counters_) counters.emplace(name, live.read());
  return counters;
}

CountersByTemplate EngineState::take_unsaved_counters() {
  CountersByTemplate unsaved;
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, live] : counters_) {
    Counters increase = live.read();
    Counters& saved = saved_counters_[name];
    increase -= saved;
    saved += increase;
    if (increase != Counters()) unsaved.emplace(name, increase);
  }
  return unsaved;
}

void EngineState::save_counters() {
  if (const auto unsaved = take_unsaved_counters(); !unsaved.empty()) disk_.add_counters(unsaved);
}

}  // namespace oncejit::jit
