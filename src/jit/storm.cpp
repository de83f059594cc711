#include "jit/storm.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/text.hpp"
#include "jit/variation.hpp"

namespace oncejit::jit {
namespace {

/// The set of a text's runs of three tokens, with the numbers masked. Being a set, it is the same however far
/// a loop is unrolled, and equal families are found by one look-up.
class Skeleton {
 public:
  void add(std::string_view text) {
    for (auto token = take_token(text); !token.empty(); token = take_token(text))
      add_token(detail::name_id(without_numbers(token)));
  }
  void add_token(std::uint64_t token) {
    const std::uint64_t run = mixed(mixed(mixed(last_[0]) + last_[1]) + token);
    if (runs_.insert(run).second) sum_ += run;
    last_ = {last_[1], token};
  }
  [[nodiscard]] std::uint64_t id() const { return sum_; }

 private:
  static std::uint64_t mixed(std::uint64_t value) {
    value *= 0x9e3779b97f4a7c15;
    return value ^ (value >> 29U);
  }

  std::unordered_set<std::uint64_t> runs_;
  std::array<std::uint64_t, 2> last_{};
  std::uint64_t sum_ = 0;
};

std::uint64_t family_id(const Recipe& recipe) {
  Skeleton skeleton;
  skeleton.add(recipe.name());
  for (const auto& option : recipe.options().compiler_options) skeleton.add(option);
  for (const auto& file : recipe.sources().files()) {
    // The library's own files never vary, and reading them would slow every start.
    if (recipe.origin().kind == Origin::Kind::builtin || file.name.starts_with("oncejit/")) {
      skeleton.add_token(detail::name_id(file.name));
    } else {
      skeleton.add(file.text);
    }
  }
  return skeleton.id();
}

Digest content_of(const Recipe& recipe) {
  return Request{.sources = recipe.sources().hash(), .options = recipe.options().compiler_options}.digest();
}

bool same_variant(const Recipe& left, const Recipe& right) {
  return left.name() == right.name() && content_of(left) == content_of(right);
}

/// Whether a person could have made `after` by saving a file.
bool is_edit(const Recipe& before, const Recipe& after) {
  return before.origin() == after.origin() && before.options() == after.options() &&
         (after.origin().kind == Origin::Kind::file || before.text() == after.text());
}

std::string storm_message(std::vector<const Recipe*> variants, const Recipe& latest) {
  variants.push_back(&latest);
  return base::format(
      "compile storm: {} keeps being loaded with near-identical text or options. What varies:\n  {}\n"
      "Pass a shape to the kernel as a launch argument. Declare a value that has few choices: "
      "#pragma oncejit specialize NAME: VALUE VALUE",
      latest.name(), base::join(variation(variants), "\n  "));
}

}  // namespace

void Storm::raise(const observe::Reporter& reporter) const {
  // A caller who gets the error needs no second copy in the default log.
  if (first)
    reporter.report(refused ? LogLevel::info : LogLevel::warn,
                    {Event::Kind::storm, {.name = name}, {}, message});
  if (refused) throw Error(Errc::storm, message);
}

StormDetector::Family& StormDetector::family_of(const Recipe& recipe) {
  Family& family = families_[family_id(recipe)];
  family.last_seen = ++sightings_;
  if (families_.size() > most_families)
    families_.erase(
        std::ranges::min_element(families_, {}, [](auto& each) { return each.second.last_seen; }));
  return family;
}

void StormDetector::declare(const Recipe& recipe) { declared_.insert(content_of(recipe)); }

std::optional<Storm> StormDetector::see(const Recipe& recipe, Clock::time_point now) {
  if (declared_.contains(content_of(recipe))) return std::nullopt;
  Family& family = family_of(recipe);
  if (family.storming && !strict_) return std::nullopt;
  auto& variants = family.variants;
  if (std::ranges::any_of(variants, [&](const Recipe* known) { return same_variant(*known, recipe); }))
    return std::nullopt;

  if (variants.empty() || !is_edit(*variants.back(), recipe)) ++family.generated;
  const bool full = variants.size() == fast_variants - 1;
  if (family.storming || family.generated >= slow_variants || (full && now - family.times.front() <= window))
    return Storm{recipe.name(), storm_message(variants, recipe), !std::exchange(family.storming, true),
                 strict_};

  if (full) {
    variants.erase(variants.begin());
    family.times.erase(family.times.begin());
  }
  variants.push_back(&recipe);
  family.times.push_back(now);
  return std::nullopt;
}

}  // namespace oncejit::jit
