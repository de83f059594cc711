// Notices a program that formats a shape into what it loads. docs/observing.md states the rules.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "jit/recipe.hpp"
#include "observe/reporter.hpp"

namespace oncejit::jit {

struct Storm {
  std::string name;
  std::string message;
  bool first = false;  // of its family
  bool refused = false;

  /// Tells the host of the first, and throws `Errc::storm` for one that is refused.
  void raise(const observe::Reporter& reporter) const;
};

/// Sorts recipes into families that differ only in numbers and in how often a piece repeats. The caller keeps
/// other threads out.
class StormDetector {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t fast_variants = 8;  // within `window`
  static constexpr std::chrono::seconds window{60};
  static constexpr std::size_t slow_variants = 32;  // at any pace, edits of a file aside
  static constexpr std::size_t most_families = 1024;

  /// A strict one refuses every new variant of a storm. Any other gives a family's storm once.
  explicit StormDetector(bool strict) : strict_(strict) {}

  /// A manifest names this text with these options, so it is no variant, wherever it is loaded from.
  void declare(const Recipe& recipe);

  /// Unless this gives a storm, it may keep the recipe's address.
  std::optional<Storm> see(const Recipe& recipe, Clock::time_point now);

 private:
  struct Family {
    std::vector<const Recipe*> variants;  // the latest, oldest first
    std::vector<Clock::time_point> times;
    std::size_t generated = 0;  // the variants that were no edit of a file
    std::uint64_t last_seen = 0;
    bool storming = false;
  };
  Family& family_of(const Recipe& recipe);

  bool strict_;
  std::map<std::uint64_t, Family> families_;
  std::set<Digest> declared_;
  std::uint64_t sightings_ = 0;
};

}  // namespace oncejit::jit
