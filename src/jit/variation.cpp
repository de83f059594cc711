#include "jit/variation.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

constexpr std::size_t most_places = 4;
constexpr std::size_t most_holes = 8;  // in one line
constexpr std::size_t most_context_bytes = 60;
constexpr std::size_t most_value_bytes = 24;

using Lines = std::vector<std::string>;

/// The name, the options or one file of a recipe.
struct Part {
  std::string label;
  Lines lines;
  bool numbered = false;
};

Lines lines_of(std::string_view text) {
  Lines lines;
  for (const auto line : base::lines(text)) lines.emplace_back(base::trim(line));
  return lines;
}

std::vector<Part> parts_of(const Recipe& recipe) {
  std::vector<Part> parts{{"name", {recipe.name()}},
                          {"option", recipe.options().compiler_options},
                          {"line", lines_of(recipe.text()), true}};
  const auto files = recipe.sources().files();
  for (const auto& header : std::span(files).subspan(1))
    parts.push_back({header.name + " line", lines_of(header.text), true});
  return parts;
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80; }
bool is_number_letter(char letter) {
  return is_digit(letter) || letter == '.' || continues_character(letter);
}

std::string start_of(std::string_view text, std::size_t most) {
  if (text.size() <= most) return std::string(text);
  while (most > 0 && continues_character(text[most])) --most;
  return base::format("{}...", text.substr(0, most));
}

std::string end_of(std::string_view text, std::size_t most) {
  if (text.size() <= most) return std::string(text);
  while (most > 0 && continues_character(text[text.size() - most])) --most;
  return base::format("...{}", text.substr(text.size() - most));
}

/// One piece of text as each recipe has it.
using Versions = std::vector<std::string_view>;

bool all_alike(const Versions& versions) {
  return std::ranges::count(versions, versions.front()) == std::ssize(versions);
}

/// Cuts off what all start and end with, but leaves numbers whole.
Versions differing_middle(Versions versions) {
  const std::string_view first = versions.front();
  std::size_t before = first.size();
  std::size_t after = first.size();
  for (const auto line : versions)
    before = std::min<std::size_t>(before, std::ranges::mismatch(first, line).in1 - first.begin());
  while (before > 0 &&
         (is_number_letter(first[before - 1]) || static_cast<unsigned char>(first[before - 1]) >= 0x80))
    --before;
  for (const auto line : versions) {
    const auto shared = std::mismatch(first.rbegin(), first.rend(), line.rbegin(), line.rend()).first;
    after = std::min({after, static_cast<std::size_t>(shared - first.rbegin()), line.size() - before});
  }
  while (after > 0 && is_number_letter(first[first.size() - after])) --after;
  for (auto& line : versions) line = line.substr(before, line.size() - before - after);
  return versions;
}

/// One for each token that varies, or one for all of them where the tokens do not match up.
std::vector<Versions> holes_in(const Versions& line) {
  std::vector<Versions> holes;
  Versions rest = line;
  Versions token(line.size());
  do {
    std::ranges::transform(rest, token.begin(), take_token);
    if (all_alike(token)) continue;
    if (std::ranges::count(token, "") != 0) return {differing_middle(line)};
    holes.push_back(differing_middle(token));
  } while (!token.front().empty() && holes.size() <= most_holes);
  if (holes.empty() || holes.size() > most_holes) return {differing_middle(line)};
  return holes;
}

/// What the versions of one line share, and the values between that.
std::string template_of(const Versions& line) {
  auto holes = holes_in(line);
  std::string shared;
  const char* from = line.front().data();
  for (const Versions& hole : holes) {
    shared += end_of({from, hole.front().data()}, most_context_bytes) + "<?>";
    from = std::to_address(hole.front().end());
  }
  shared += start_of({from, std::to_address(line.front().end())}, most_context_bytes);

  if (std::ranges::count(holes, holes.front()) == std::ssize(holes)) holes.resize(1);
  Lines values;
  for (std::size_t version = 0; version < line.size(); ++version) {
    Lines fills;
    for (const Versions& hole : holes)
      fills.push_back(hole[version].empty() ? "nothing" : end_of(hole[version], most_value_bytes));
    auto value = fills.size() == 1 ? fills.front() : base::format("({})", base::join(fills, ", "));
    if (std::ranges::find(values, value) == values.end()) values.push_back(std::move(value));
  }
  return base::format("`{}` where <?> is {}", shared, base::join(values, ", "));
}

bool differ_only_in_numbers(std::string_view left, std::string_view right) {
  while (!left.empty() || !right.empty()) {
    if (without_numbers(take_token(left)) != without_numbers(take_token(right))) return false;
  }
  return true;
}

void add_places(std::vector<std::string>& places, const std::vector<const Part*>& versions) {
  const auto [shortest, longest] =
      std::ranges::minmax(versions, {}, [](const Part* part) { return part->lines.size(); });
  const bool repeats = shortest->lines.size() < longest->lines.size();
  for (std::size_t i = 0; i < longest->lines.size() && places.size() < most_places; ++i) {
    const std::string label =
        longest->numbered ? base::format("{} {}", longest->label, i + 1) : longest->label;
    // From the first line that one version lacks, the lines no longer match up.
    if (repeats &&
        (i == shortest->lines.size() || !differ_only_in_numbers(shortest->lines[i], longest->lines[i]))) {
      Lines counts;
      for (const Part* part : versions) counts.push_back(std::to_string(part->lines.size()));
      places.push_back(base::format("{}: `{}` and more like it come and go, making {} in all", label,
                                    start_of(longest->lines[i], most_context_bytes),
                                    base::join(counts, ", ")));
      return;
    }
    Versions line(versions.size());
    std::ranges::transform(versions, line.begin(),
                           [&](const Part* part) { return std::string_view(part->lines[i]); });
    if (!all_alike(line)) places.push_back(base::format("{}: {}", label, template_of(line)));
  }
}

}  // namespace

std::string_view take_token(std::string_view& text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\n")));
  if (text.empty()) return {};
  const auto goes_on = [&](std::size_t at) {
    if (is_word_letter(text[at])) return true;
    const bool exponent = (text[at] == '+' || text[at] == '-') &&
                          std::string_view("eEpP").find(text[at - 1]) != std::string_view::npos;
    return is_digit(text[0]) && (text[at] == '.' || exponent);
  };
  std::size_t size = 1;
  while (is_word_letter(text[0]) && size < text.size() && goes_on(size)) ++size;
  return std::exchange(text, text.substr(size)).substr(0, size);
}

std::string without_numbers(std::string_view token) {
  if (std::ranges::none_of(token, is_digit) || token.ends_with("_t")) return std::string(token);
  if (is_digit(token[0])) return "#";
  std::string masked;
  for (const auto piece : base::split(token, "_")) {
    if (!masked.empty()) masked += '_';
    if (dtype_named(piece) || std::ranges::none_of(piece, is_digit)) {
      masked += piece;
    } else if (piece.find_first_not_of("0123456789abcdef") == std::string_view::npos) {
      masked += '#';
    } else {
      for (const char letter : piece) {
        if (!is_digit(letter) || !masked.ends_with('#')) masked += is_digit(letter) ? '#' : letter;
      }
    }
  }
  return masked;
}

std::vector<std::string> variation(std::span<const Recipe* const> recipes) {
  std::vector<std::vector<Part>> all(recipes.size());
  std::ranges::transform(recipes, all.begin(), [](const Recipe* recipe) { return parts_of(*recipe); });
  const std::size_t shared_parts =
      std::ranges::min_element(all, {}, [](auto& parts) { return parts.size(); })->size();

  std::vector<std::string> places;
  for (std::size_t part = 0; part < shared_parts; ++part) {
    std::vector<const Part*> versions(all.size());
    std::ranges::transform(all, versions.begin(), [&](const auto& parts) { return &parts[part]; });
    add_places(places, versions);
  }
  if (places.empty()) places.emplace_back("only the indentation, or which headers are included");
  return places;
}

}  // namespace oncejit::jit
