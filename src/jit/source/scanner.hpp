// Finds the preprocessor directives in C++ text without evaluating any of them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace oncejit::jit {

struct Directive {
  std::size_t begin = 0;  // the `#`
  std::size_t end = 0;    // the newline that ends it
  int line = 0;
  std::string name;  // `include`, `pragma`, ...
  std::string rest;  // what follows the name, on one line and without comments
};

/// An identifier, or one letter of `;{()<>,=`, outside comments and literals; or the assembler's `.include`
/// or `.incbin`, from within a literal.
struct Word {
  std::string text;
  int line = 0;
  bool in_directive = false;
};

/// `text` as every editor's way of saving it should be read: no byte-order mark, LF line ends, one last
/// newline, and no blanks after a continuing backslash. `label` names the file in errors.
std::string clean_text(std::string_view text, std::string_view label);

/// `text` is clean. Where `words` is given, it is filled too.
std::vector<Directive> scan(std::string_view text, std::vector<Word>* words = nullptr);

/// Blank lines that keep the lines after a rewritten directive where they were.
std::string line_padding(std::string_view text, const Directive& directive);

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool is_word_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || is_digit(letter) ||
         letter == '_';
}

constexpr bool is_file_name_letter(char letter) {
  return is_word_letter(letter) || letter == '.' || letter == '-' || letter == '/';
}

/// `c` of `a::b::c`.
constexpr std::string_view unqualified(std::string_view name) { return name.substr(name.rfind(':') + 1); }

/// The identifier or number that `text` starts with, which may be empty.
std::string_view leading_word(std::string_view text);

}  // namespace oncejit::jit
