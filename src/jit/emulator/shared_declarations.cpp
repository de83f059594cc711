#include "jit/emulator/shared_declarations.hpp"

#include <algorithm>
#include <cctype>
#include <span>
#include <utility>
#include <vector>

namespace oncejit::jit::emulator {
namespace {

struct Piece {
  std::string_view space;  // the blanks and comments before it
  std::string text;        // a word, a literal or one other character
};

bool in_word(char character) {
  const auto byte = static_cast<unsigned char>(character);
  return std::isalnum(byte) != 0 || character == '_' || byte >= 0x80;
}

std::size_t end_of_space(std::string_view source, std::size_t at) {
  while ((at = source.find_first_not_of(" \t\r\n\\", at)) < source.size()) {
    const auto opening = source.substr(at, 2);
    if (opening != "//" && opening != "/*") return at;
    const std::string_view closing = opening == "//" ? "\n" : "*/";
    at = std::min(source.find(closing, at + 2), source.size()) + closing.size();
  }
  return source.size();
}

std::size_t end_of_piece(std::string_view source, std::size_t at) {
  const char first = source[at++];
  if (first == '"' || first == '\'') {
    while (at < source.size() && source[at] != first && source[at] != '\n') at += source[at] == '\\' ? 2 : 1;
    return std::min(at + 1, source.size());
  }
  const bool number = first >= '0' && first <= '9';
  while (in_word(first) && at < source.size() && (in_word(source[at]) || (number && source[at] == '\'')))
    ++at;
  return at;
}

/// A piece with no text marks the end of a directive, and of the source.
std::vector<Piece> pieces_of(std::string_view source) {
  std::vector<Piece> pieces;
  bool in_directive = false;
  for (std::size_t at = 0;;) {
    const std::size_t start = end_of_space(source, at);
    const std::size_t end = start < source.size() ? end_of_piece(source, start) : start;
    const auto space = source.substr(at, start - at);
    const auto newline = space.rfind('\n');
    if (in_directive && newline != std::string_view::npos && !space.substr(0, newline).ends_with('\\')) {
      pieces.emplace_back();
      in_directive = false;
    }
    pieces.push_back({space, std::string(source.substr(start, end - start))});
    if (start == end) return pieces;
    in_directive = in_directive || source[start] == '#';
    at = end;
  }
}

/// Moves the `__shared__` that opens `statement` behind an `alignas(...)` that follows it.
void move_behind_alignment(std::span<Piece> statement) {
  if (statement.size() < 2 || statement[1].text != "alignas") return;
  int depth = 0;
  for (auto& piece : statement.subspan(2)) {
    depth += static_cast<int>(piece.text == "(") - static_cast<int>(piece.text == ")");
    if (depth > 0) continue;
    piece.text += ' ' + std::exchange(statement[0].text, "") + ' ';
    return;
  }
}

/// Turns each `name[]` of a declaration into a reference. Returns whether there was one.
bool bind_to_dynamic_memory(std::span<Piece> statement) {
  bool found = false;
  for (std::size_t i = 1; i + 2 < statement.size(); ++i) {
    if (statement[i + 1].text != "[" || statement[i + 2].text != "]") continue;
    statement[i].text = "(&" + statement[i].text + ")";
    while (i + 1 < statement.size() && statement[i + 1].text != ",") ++i;
    statement[i].text += " = ::oncejit_emulator::DynamicShared()";
    found = true;
  }
  return found;
}

}  // namespace

std::string respell_shared_declarations(std::string_view source) {
  if (source.find("__shared__") == std::string_view::npos) return std::string(source);
  auto pieces = pieces_of(source);
  for (auto start = pieces.begin(); start != pieces.end();) {
    const auto end = std::find_if(start, pieces.end(), [](const Piece& piece) {
      return piece.text.empty() || piece.text == ";" || piece.text == "{" || piece.text == "}";
    });
    const auto shared =
        std::find_if(start, end, [](const Piece& piece) { return piece.text == "__shared__"; });
    const auto external = std::find_if(start, end, [](const Piece& piece) { return piece.text == "extern"; });
    if (shared != end && external != end && bind_to_dynamic_memory({shared, end})) {
      external->text = "";
      shared->text = "static";
    }
    move_behind_alignment({shared, end});
    start = end + 1;
  }
  std::string respelt;
  for (const auto& piece : pieces) respelt.append(piece.space).append(piece.text);
  return respelt;
}

}  // namespace oncejit::jit::emulator
