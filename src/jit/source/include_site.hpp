#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "jit/source/scanner.hpp"

namespace oncejit::jit {

inline constexpr std::string_view macro_include_refusal =
    "a header named by a macro would escape the key; write its name out";

/// A header's name in an `#include`, or in a test of whether the header exists.
struct Reference {
  std::size_t begin = 0;  // in the directive's `rest`, at the opening quote or bracket
  std::string name;
  bool quoted = false;
  std::optional<std::size_t> unit;  // the file that it names, once that is found
};

/// A directive that the compiler must not see as it is: one that looks for files, `#pragma once`, or a
/// declaration.
struct IncludeSite {
  Directive directive;
  std::vector<Reference> references;
  bool once = false;
  bool by_macro = false;  // `#include MACRO`, whose references are the names that the macro could have
  std::string refusal;    // why following it would escape the key
};

std::optional<IncludeSite> include_site(const Directive& directive);

}  // namespace oncejit::jit
