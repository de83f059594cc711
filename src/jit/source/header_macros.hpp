#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oncejit::jit {

/// Works out which headers `#include MACRO` could name, as Thrust and so CUB need. It knows every definition
/// that it was shown, whichever `#if` that stands under, so it may name too many but never too few.
class HeaderMacros {
 public:
  /// `definition` is what follows `#define`.
  void add(std::string_view definition);

  /// Each with its brackets or quotes. Nothing where a definition is not a plain relative name.
  [[nodiscard]] std::optional<std::vector<std::string>> spellings(std::string_view operand) const;

 private:
  bool expand(std::string_view text, int depth, std::vector<std::string>& results) const;

  std::multimap<std::string, std::string, std::less<>> bodies_;
};

}  // namespace oncejit::jit
