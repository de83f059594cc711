#include "jit/expectations.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

/// The name of the function that a line of PTX or of disassembly opens, if it opens one.
std::optional<std::string_view> function_opened_by(std::string_view line, const Binary& binary) {
  const auto words = base::split(line, " \t(:<>");
  for (const auto& entry : binary.entry_points) {
    const auto symbol = std::ranges::find(words, entry.symbol);
    if (symbol == words.end()) continue;
    if (line.ends_with(':') || (symbol != words.begin() && symbol[-1] == ".entry")) return entry.name;
  }
  if (std::ranges::find(words, ".func") != words.end()) return "";
  return std::nullopt;
}

/// `entry_point` is empty for the whole module.
bool holds_instruction(const Binary& binary, std::string_view entry_point, std::string_view instruction) {
  std::string_view function;
  for (auto line : base::split(binary.listing, "\n")) {
    line = base::trim(line.substr(0, line.find("//")));
    function = function_opened_by(line, binary).value_or(function);
    if (!entry_point.empty() && function != entry_point) continue;
    for (const auto statement : base::split(line, ";{}")) {
      auto words = base::split(statement, " \t");
      std::erase_if(words, [](std::string_view word) { return word.starts_with('@'); });  // a predicate
      if (!words.empty() && !words[0].ends_with(':') && words[0].starts_with(instruction)) return true;
    }
  }
  return false;
}

/// What is expected of `sm_90` is expected of `sm_90a` too.
bool applies_to(const Expectation& expectation, const Target& target) {
  return std::ranges::any_of(expectation.targets, [&](const Target& named) {
    return named == target || (target.platform() == Platform::cuda &&
                               (named.name() + "a" == target.name() || named.name() + "f" == target.name()));
  });
}

}  // namespace

void check_expectations(std::span<const Expectation> expectations, const Target& target, const Binary& binary,
                        std::string_view label) {
  const std::vector<std::string> whole_module{""};
  for (const auto& expectation : expectations) {
    if (!applies_to(expectation, target)) continue;
    for (const auto& entry_point :
         expectation.entry_points.empty() ? whole_module : expectation.entry_points) {
      for (const auto& instruction : expectation.instructions) {
        if (holds_instruction(binary, entry_point, instruction)) continue;
        base::fail(
            Errc::compile_failed,
            "{}:{}: {} is expected, but the code{}{} for {} has none; check which path this target takes",
            label, expectation.line, instruction, entry_point.empty() ? "" : " of ", entry_point,
            target.name());
      }
    }
  }
}

}  // namespace oncejit::jit
