// The `#pragma oncejit` lines of a template.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/kernel.hpp>

#include "jit/source/scanner.hpp"

namespace oncejit::jit {

inline constexpr std::size_t most_parameters = 32;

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

  /// The template with each declaration in its one spelling, on the same line.
  std::string text;

  [[nodiscard]] std::vector<std::string> parameter_names() const;
};

/// Also for a near miss, such as `#pragma OnceJIT`, so that it is refused and not ignored.
bool is_declaration(const Directive& directive);

/// `text` is clean, and `label` names its file. Throws `Errc::invalid_template` with file, line and fix.
Declarations parse_declarations(std::string_view text, std::string_view label);

/// The names of C++ that a domain holds as dtypes.
inline constexpr std::array<std::pair<Name, DType>, 3> cpp_type_names{
    {{Name("float"), f32}, {Name("double"), f64}, {Name("int"), i32}}};

/// Reads `128`, `0x80`, `true`, `bf16`, `float` or any other name. A name's value views `text`.
Value parse_value(std::string_view text);

}  // namespace oncejit::jit
