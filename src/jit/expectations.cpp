#include "jit/expectations.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "jit/compilers/listing.hpp"

namespace oncejit::jit {
namespace {

/// `entry_point` is empty for the whole module.
bool holds_instruction(const Binary& binary, const std::vector<Instruction>& code,
                       std::string_view entry_point, std::string_view start) {
  const auto entry = std::ranges::find(binary.entry_points, entry_point, &EntryPoint::name);
  return std::ranges::any_of(code, [&](const Instruction& each) {
    return each.name.starts_with(start) &&
           (entry_point.empty() || (entry != binary.entry_points.end() && each.function == entry->symbol));
  });
}

std::string without_suffix(const Target& target) {
  const std::string& name = target.name();
  return target.platform() == Platform::cuda ? name.substr(0, name.find_first_of("af")) : name;
}

/// `sm_100a` has all the instructions of `sm_100f`, and that has all those of `sm_100`.
bool applies_to(const Expectation& expectation, const Target& target, bool arch_specific) {
  const std::string plain = without_suffix(target);
  const bool has_all = target.name() == plain + "a" || (arch_specific && target.name() == plain);
  return std::ranges::any_of(expectation.targets, [&](const Target& named) {
    return named == target || named.name() == plain || (has_all && without_suffix(named) == plain);
  });
}

}  // namespace

void check_expectations(std::span<const Expectation> expectations, const Target& target, bool arch_specific,
                        const Binary& binary, std::string_view label) {
  const std::vector<std::string> whole_module{""};
  for (const auto& expectation : expectations) {
    if (!applies_to(expectation, target, arch_specific)) continue;
    const auto code = instructions_in(binary.listing, target.platform());
    for (const auto& entry_point :
         expectation.entry_points.empty() ? whole_module : expectation.entry_points) {
      for (const auto& instruction : expectation.instructions) {
        if (holds_instruction(binary, code, entry_point, instruction)) continue;
        base::fail(
            Errc::compile_failed,
            "{}:{}: {} is expected, but the code{}{} for {} has none; check which path this target takes",
            label, expectation.line, instruction, entry_point.empty() ? "" : " of ", entry_point,
            target.name());
      }
    }
  }
}

std::string unknown_expected_targets(std::span<const Expectation> expectations, Platform platform,
                                     std::span<const std::string> known, std::string_view label) {
  std::string warnings;
  for (const auto& expectation : expectations) {
    for (const Target& named : expectation.targets) {
      if (named.platform() != platform || std::ranges::count(known, without_suffix(named)) != 0) continue;
      warnings += base::format(
          "\n{}:{}: warning: this compiler knows no {}, so nothing is checked for it; is it misspelt?", label,
          expectation.line, named.name());
    }
  }
  return warnings;
}

}  // namespace oncejit::jit
