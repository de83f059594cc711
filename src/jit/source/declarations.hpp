// The `#pragma oncejit` lines of a template.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/kernel.hpp>

namespace oncejit::jit {

struct Expectation {
  std::vector<Target> targets;
  std::vector<std::string> entry_points;  // none: anywhere in the module
  std::vector<std::string> instructions;
  int line = 0;
};

struct Declarations {
  std::vector<std::string> entry_points;
  std::vector<int> entry_point_lines;
  std::vector<Parameter> parameters;
  std::vector<Expectation> expectations;
  std::uint64_t bound = 1;  // the product of the domains' sizes

  /// The template with each declaration turned into a comment of one spelling, on the same line.
  std::string text;
};

/// `text` is clean, and `label` names its file. Throws `Errc::invalid_template` with file, line and fix.
Declarations parse_declarations(std::string_view text, std::string_view label);

/// Reads `128`, `0x80`, `true`, `bf16`, `float` or any other name. A name's value views `text`.
Value parse_value(std::string_view text);
/// The one spelling of a value.
std::string spelling_of(const Value& value);

}  // namespace oncejit::jit
