#include "jit/tuning/winners.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cache/tunings.hpp"
#include "jit/engine_state.hpp"

namespace oncejit::jit {
namespace {

Hash sheet_name_of(const LoadedTemplate& owner) {
  return cache::sheet_name(owner.recipe().sources().hash(), owner.recipe().options().compiler_options);
}

std::string label_of(const Specialization& specialization) {
  return describe(specialization.owner().recipe().name(), specialization.settings());
}

/// Null for values outside the domains, which only a forged result can hold.
Specialization* winner_of(const Tuning& tuning, LoadedTemplate& owner) try {
  return owner.specializations(tuning.winning_settings()).front();
} catch (const Error&) {
  return nullptr;
}

/// A failing driver is for a launch to report. Compiling needs none.
std::vector<DeviceInfo> devices_of(EngineState& engine) try {
  return engine.devices();
} catch (const Error&) {
  return {};
}

}  // namespace

/// Brings `known`, the folders and the server up to date with each other.
std::vector<Tuning> Winners::gather(LoadedTemplate& owner, std::vector<Tuning> known) {
  const Hash name = sheet_name_of(owner);
  auto stored = engine_.disk().tunings(name);
  cache::merge_tunings(known, stored);
  engine_.fetcher().with_remote(owner, [&](cache::RemoteStore& remote) {
    cache::merge_tunings(known, remote.exchange_tunings(name, known));
  });
  if (cache::merge_tunings(stored, known)) engine_.disk().put(known);
  return known;
}

std::vector<Tuning> Winners::sheet_of(LoadedTemplate& owner) {
  if (engine_.options().tuned == false || !owner.has_tunables() || owner.is_for_trials()) return {};
  const Hash name = sheet_name_of(owner);
  std::unique_lock lock(mutex_);
  if (const auto read = sheets_.find(name); read != sheets_.end()) return read->second;
  std::vector<Tuning> sheet = held_[name];
  lock.unlock();
  sheet = gather(owner, std::move(sheet));
  lock.lock();
  return sheets_.try_emplace(name, std::move(sheet)).first->second;
}

Specialization* Winners::winner_here(Specialization& untuned) {
  auto results = sheet_of(untuned.owner());
  std::erase_if(results, [&](const Tuning& result) { return result.settings != untuned.settings(); });
  // Only now is the driver started, which a process that merely compiles, or forks later, is better without.
  if (results.empty()) return nullptr;
  const auto devices = devices_of(engine_);
  const auto result = std::ranges::find_if(results, [&](const Tuning& each) {
    // A kernel runs on any device, so all must be of the model.
    return !devices.empty() && std::ranges::all_of(devices, [&](const DeviceInfo& device) {
      return device.name == each.device && device.target.name() == each.target;
    });
  });
  Specialization* const winner = result != results.end() ? winner_of(*result, untuned.owner()) : nullptr;
  if (winner == nullptr || winner == &untuned || !is_usable(*winner, devices[0].target, true)) return nullptr;
  engine_.reporter().log(LogLevel::info,
                         base::format("using {}, as tuned on {}", label_of(*winner), result->device));
  return winner;
}

// A caller sizes its launch by the kernel's values, so no other variant can stand in once it has been given.
// That is why the binary is got now, and not by the launch.
bool Winners::is_usable(Specialization& winner, const Target& target, bool warn_if_absent) {
  std::string warning;
  try {
    engine_.fetcher().get_ahead(winner, target);
    return true;
  } catch (const base::Cancelled&) {
    return true;  // the request itself meets that again
  } catch (const Error& error) {
    if (error.code() == Errc::compile_failed) {
      warning = base::format("does not compile here, so the default runs; tune again. {}", error.what());
    } else if (error.code() != Errc::frozen && error.code() != Errc::unavailable) {
      return true;  // the default would fail alike, and the request reports it
    } else if (warn_if_absent) {
      warning = base::format(
          "its binary is in no cache and the engine {}, so the default runs; warm and pack again",
          error.code() == Errc::frozen ? "is frozen" : "has no compiler");
    }
  }
  std::unique_lock lock(mutex_);
  if (warning.empty() || !warned_of_.emplace(&winner, target.name()).second) return false;
  lock.unlock();
  engine_.reporter().log(LogLevel::warn,
                         base::format("{} won the tuning, but {}", label_of(winner), warning));
  return false;
}

Specialization& Winners::choose(Specialization& untuned) {
  Specialization* winner = nullptr;
  engine_.run_blocking([&] { winner = winner_here(untuned); });
  return untuned.choose_once(winner != nullptr ? *winner : untuned);
}

std::vector<Specialization*> Winners::to_warm(Specialization& untuned, const Target& target) {
  std::vector<Specialization*> winners;
  for (const Tuning& result : sheet_of(untuned.owner())) {
    if (result.settings != untuned.settings() || result.target != target.name() || result.winner == 0)
      continue;
    Specialization* const winner = winner_of(result, untuned.owner());
    // One that has been given out cannot be done without. A bundle may well lack those of other models.
    if (winner != nullptr && (untuned.choice() == winner || is_usable(*winner, target, false)))
      winners.push_back(winner);
  }
  return winners;
}

bool Winners::has_won(const Specialization& specialization) {
  return std::ranges::any_of(sheet_of(specialization.owner()), [&](const Tuning& result) {
    return result.winning_settings() == specialization.settings();
  });
}

void Winners::adopt(Specialization& untuned, Tuning& tuning) {
  LoadedTemplate& owner = untuned.owner();
  std::ignore = sheet_of(owner);
  // It replaces an earlier result even where that came from a machine whose clock is ahead.
  for (const Tuning& earlier : gather(owner, {})) {
    if (cache::same_subject(earlier, tuning))
      tuning.created = std::max(tuning.created, earlier.created + std::chrono::seconds(1));
  }
  gather(owner, {tuning});
  {
    const std::scoped_lock lock(mutex_);
    cache::merge_tunings(sheets_[sheet_name_of(owner)], {tuning});
  }
  Specialization* const winner = winner_here(untuned);
  untuned.choose(winner != nullptr ? *winner : untuned);
}

void Winners::hold() {
  const auto stored = engine_.disk().tunings();
  const std::scoped_lock lock(mutex_);
  for (const Tuning& tuning : stored) cache::merge_tunings(held_[cache::sheet_name(tuning)], {tuning});
}

}  // namespace oncejit::jit
