#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <oncejit/tuning.hpp>

#include "base/fork.hpp"

namespace oncejit::jit {

class EngineState;

/// The results of tuning that an engine goes by. It reads those of a template once, so that what others store
/// later never changes the variant under a running process.
class Winners {
 public:
  explicit Winners(EngineState& engine) : engine_(engine) {}

  /// What `specialize` gives in place of `untuned`, whose tunable parameters are at their defaults.
  Specialization& choose(Specialization& untuned);
  /// The others that it may give on some GPU of that target, less those that cannot be had.
  std::vector<Specialization*> to_warm(Specialization& untuned, const Target& target);
  /// Whether it has won on some GPU.
  bool has_won(const Specialization& specialization);

  /// Stores a result of this engine's, and goes by it from now on.
  void adopt(Specialization& untuned, Tuning& tuning);
  /// Copies the folders' results into memory, as a frozen engine does with bundles.
  void hold();

 private:
  std::vector<Tuning> sheet_of(LoadedTemplate& owner);
  std::vector<Tuning> gather(LoadedTemplate& owner, std::vector<Tuning> known);
  Specialization* winner_here(Specialization& untuned);
  bool is_usable(Specialization& winner, const Target& target, bool warn_if_absent);

  EngineState& engine_;
  base::Mutex mutex_;  // guards all below, and is not held while a store is read
  std::map<Hash, std::vector<Tuning>> sheets_;
  std::map<Hash, std::vector<Tuning>> held_;
  std::set<std::pair<const Specialization*, std::string>> warned_of_;  // with the target
};

}  // namespace oncejit::jit
