#include "printable.hpp"

#include <algorithm>
#include <cwchar>

#include "wording.hpp"

namespace oncejit::cli {
namespace {

struct Character {
  std::size_t bytes = 1;
  int columns = -1;  // negative for what must not be printed
};

Character first_character(std::string_view text) {
  if (text[0] >= ' ' && text[0] <= '~') return {1, 1};
  std::mbstate_t state{};
  wchar_t code = 0;
  const std::size_t bytes = std::mbrtowc(&code, text.data(), text.size(), &state);
  if (bytes == 0 || bytes > text.size()) return {};
  const bool reorders_line = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return {bytes, reorders_line ? -1 : ::wcwidth(code)};
}

}  // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string safe;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Character next = first_character(text.substr(at));
    if (next.columns >= 0 || kept.find(text[at]) != std::string_view::npos) {
      at += next.bytes;
      continue;
    }
    safe += text.substr(copied, at - copied);
    safe += format("\\x{:02x}", static_cast<unsigned char>(text[at]));
    copied = ++at;
  }
  safe += text.substr(copied);
  return safe;
}

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    const Character next = first_character(text);
    width += std::max(next.columns, 0);
    text.remove_prefix(next.bytes);
  }
  return width;
}

std::string_view start_within(std::string_view text, std::size_t width) {
  std::size_t end = 0;
  for (std::size_t used = 0; end < text.size();) {
    const Character next = first_character(text.substr(end));
    used += std::max(next.columns, 0);
    if (used > width && end > 0) break;
    end += next.bytes;
  }
  return text.substr(0, end);
}

std::vector<std::string_view> wrapped(std::string_view text, std::size_t width) {
  std::vector<std::string_view> lines;
  for (std::size_t fits = 0; (fits = start_within(text, width).size()) < text.size();) {
    const std::size_t space = std::min(text.rfind(' ', fits), text.find(' ', fits));
    if (space == std::string_view::npos) break;
    lines.push_back(text.substr(0, space));
    text.remove_prefix(space + 1);
  }
  lines.push_back(text);
  return lines;
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.push_back(line);
  }
  return lines;
}

}  // namespace oncejit::cli
