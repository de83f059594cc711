#include "jit/census.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include <oncejit/testing.hpp>

#include "base/text.hpp"
#include "cache/explain.hpp"
#include "jit/loaded_template.hpp"
#include "jit/variation.hpp"

namespace oncejit {
namespace {

struct Sighting {
  const jit::Recipe* recipe;
  Record record;  // with no target and no toolchain, so that its digest stands for the specialization
  std::uint64_t compiles = 0;
};

}  // namespace

struct testing::Scope::Tally {
  std::vector<Sighting> sightings;
  std::map<Digest, std::size_t> by_digest;
  std::map<const jit::Specialization*, std::size_t> by_address;  // spares a hit the hashing

  Sighting& sighting_of(const jit::Specialization& specialization) {
    if (const auto known = by_address.find(&specialization); known != by_address.end())
      return sightings[known->second];
    const jit::Recipe& recipe = specialization.owner().recipe();
    const Request request{recipe.sources().hash(), specialization.settings(),
                          recipe.options().compiler_options};
    const auto [place, is_new] = by_digest.try_emplace(request.digest(), sightings.size());
    if (is_new) sightings.push_back({&recipe, {.name = recipe.name(), .request = request}});
    return sightings[by_address[&specialization] = place->second];
  }
};

namespace {

constexpr std::size_t most_compared_uses = 64;

base::Mutex census_mutex;  // guards `open_tallies`, and every tally

std::vector<testing::Scope::Tally*>& open_tallies() {
  static auto* const tallies = new std::vector<testing::Scope::Tally*>;  // threads may launch during exit
  return *tallies;
}

/// `earlier` are those of the same name.
testing::Use explained_use(const Sighting& sighting, std::span<const Sighting* const> earlier) {
  const Record& record = sighting.record;
  testing::Use use{record.name, record.request.parameters, record.request.options, sighting.compiles,
                   record.why};
  if (!earlier.empty() && earlier.back()->record.request.sources != record.request.sources)
    use.changed_lines = jit::variation(std::array{earlier.back()->recipe, sighting.recipe});
  if (sighting.compiles > 0) return use;

  earlier = earlier.last(std::min(earlier.size(), most_compared_uses));
  std::vector<Record> known(earlier.size());
  std::ranges::transform(earlier, known.begin(), &Sighting::record);
  use.why = cache::explain(record, sighting.recipe->sources().files(), known, [&](const Key& key) {
    const auto nearest =
        std::ranges::find(earlier, key, [](auto* each) { return each->record.request.key(); });
    return std::optional(Binary{.sources = (*nearest)->recipe->sources().files()});
  });
  use.why.nearest.reset();  // it is the key of no entry
  return use;
}

std::string report_line(std::string_view cause, const testing::Use& use) {
  std::string text = base::format("\n  {}{} ({}): {}", cause, jit::describe(use.name, use.parameters),
                                  use.compiles > 0 ? "compiled" : "not compiled here", use.why.text);
  for (const auto& line : use.changed_lines) text += "\n    " + line;
  return text;
}

std::string count_of_specializations(std::size_t count) {
  return base::format("{} specialization{}", count, count == 1 ? "" : "s");
}

}  // namespace

void jit::add_to_census(const Specialization& specialization, const Record* compiled) {
  const std::scoped_lock lock(census_mutex);
  for (auto* tally : open_tallies()) {
    Sighting& sighting = tally->sighting_of(specialization);
    if (compiled != nullptr && sighting.compiles++ == 0) sighting.record.why = compiled->why;
  }
}

namespace testing {

Scope::Scope() : tally_(std::make_unique<Tally>()) {
  const std::scoped_lock lock(census_mutex);
  open_tallies().push_back(tally_.get());
  jit::census_is_open = true;
}

Scope::~Scope() { stop(); }

void Scope::stop() {
  const std::scoped_lock lock(census_mutex);
  std::erase(open_tallies(), tally_.get());
  jit::census_is_open = !open_tallies().empty();
}

std::uint64_t Scope::compiles() const {
  const std::scoped_lock lock(census_mutex);
  std::uint64_t count = 0;
  for (const auto& sighting : tally_->sightings) count += sighting.compiles;
  return count;
}

std::size_t Scope::specializations() const {
  const std::scoped_lock lock(census_mutex);
  return tally_->sightings.size();
}

std::vector<Use> Scope::uses() const {
  const std::scoped_lock lock(census_mutex);
  std::vector<Use> all;
  std::map<std::string_view, std::vector<const Sighting*>> by_name;
  for (const auto& sighting : tally_->sightings) {
    auto& earlier = by_name[sighting.record.name];
    all.push_back(explained_use(sighting, earlier));
    earlier.push_back(&sighting);
  }
  return all;
}

Verdict Scope::at_most(std::size_t most) const {
  const auto all = uses();
  Verdict verdict{all.size() <= most,
                  base::format("needs {}, and may need {}", count_of_specializations(all.size()), most)};
  if (verdict.passed) return verdict;
  verdict.message += ':';
  for (const auto& use : all) verdict.message += report_line("", use);
  return verdict;
}

Verdict sweep_labelled(std::span<const std::string> shapes, const std::function<void(std::size_t)>& run) {
  if (shapes.size() < 2) return {false, "proves nothing with fewer than two shapes; sweep over more"};
  Scope scope;
  std::vector<std::size_t> causes;  // for each specialization, the shape that first used it
  for (std::size_t shape = 0; shape < shapes.size(); ++shape) {
    run(shape);
    if (shape + 1 == shapes.size()) scope.stop();
    causes.resize(scope.specializations(), shape);
  }
  if (causes.empty())
    return {false, "used no kernel, so it proves nothing; specialize, prepare, compile or launch one in it"};

  const auto late = causes.size() - static_cast<std::size_t>(std::ranges::count(causes, 0U));
  if (late == 0)
    return {true, base::format("needs {} for all {} shapes", count_of_specializations(causes.size()),
                               shapes.size())};
  std::string message = base::format("needs {} after the first shape:", count_of_specializations(late));
  const auto all = scope.uses();
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::string& shape = shapes[causes[i]];
    message += report_line(
        base::format("shape {}: ", shape.empty() ? base::format("#{}", causes[i] + 1) : shape), all[i]);
  }
  return {false, message + "\nPass a shape to the kernel as a launch argument."};
}

}  // namespace testing
}  // namespace oncejit
