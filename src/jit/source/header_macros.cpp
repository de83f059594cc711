#include "jit/source/header_macros.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "jit/source/scanner.hpp"

namespace oncejit::jit {
namespace {

constexpr int most_macro_depth = 4;
constexpr std::size_t most_spellings = 64;
constexpr std::size_t most_spelling_bytes = 256;

bool is_plain_header(std::string_view spelling) {
  if (spelling.size() < 3 ||
      !(spelling.starts_with('<') ? spelling.ends_with('>')
                                  : spelling.starts_with('"') && spelling.ends_with('"'))) {
    return false;
  }
  const auto name = spelling.substr(1, spelling.size() - 2);
  return is_word_letter(name[0]) && name.find("..") == std::string_view::npos &&
         std::ranges::all_of(name, is_file_name_letter);
}

}  // namespace

void HeaderMacros::add(std::string_view definition) {
  const auto name = leading_word(definition);
  const auto body = base::trim(definition.substr(name.size())).substr(0, most_spelling_bytes + 1);
  const auto [first, last] = bodies_.equal_range(name);
  // One body past the limit is enough to have the macro refused.
  if (static_cast<std::size_t>(std::distance(first, last)) > most_spellings) return;
  if (std::none_of(first, last, [&](const auto& known) { return known.second == body; }))
    bodies_.emplace(name, body);
}

std::optional<std::vector<std::string>> HeaderMacros::spellings(std::string_view operand) const {
  std::vector<std::string> results{""};
  if (!expand(operand, 0, results) || !std::ranges::all_of(results, is_plain_header)) return std::nullopt;
  return results;
}

/// Appends every expansion of `text` to each of `results`.
// NOLINTNEXTLINE(misc-no-recursion): at most `most_macro_depth` deep
bool HeaderMacros::expand(std::string_view text, int depth, std::vector<std::string>& results) const {
  if (text.empty()) return false;
  while (!text.empty()) {
    const auto word = leading_word(text);
    const auto piece = text.starts_with('"') ? text : text.substr(0, std::max<std::size_t>(word.size(), 1));
    text.remove_prefix(piece.size());
    const auto [first, last] = bodies_.equal_range(piece);
    if (first == last) {
      for (auto& result : results) result += piece;
    } else {
      std::vector<std::string> longer;
      for (auto body = first; body != last; ++body) {
        auto branch = results;
        if (depth == most_macro_depth || !expand(body->second, depth + 1, branch)) return false;
        longer.insert(longer.end(), branch.begin(), branch.end());
        if (longer.size() > most_spellings) return false;
      }
      results = std::move(longer);
    }
    if (results[0].size() > most_spelling_bytes) return false;
  }
  return true;
}

}  // namespace oncejit::jit
