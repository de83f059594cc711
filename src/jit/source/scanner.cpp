#include "jit/source/scanner.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

class Scanner {
 public:
  Scanner(std::string_view text, std::vector<Word>* words) : text_(text), words_(words) {
    skip_continuations();
  }

  std::vector<Directive> run() && {
    while (!done()) step();
    if (open_) close_directive();
    return std::move(directives_);
  }

 private:
  [[nodiscard]] bool done() const { return at_ >= text_.size(); }
  [[nodiscard]] char here() const { return done() ? '\n' : text_[at_]; }
  [[nodiscard]] bool continuation_at(std::size_t offset) const {
    return offset + 1 < text_.size() && text_[offset] == '\\' && text_[offset + 1] == '\n';
  }
  [[nodiscard]] char next() const {
    std::size_t offset = at_ + 1;
    while (continuation_at(offset)) offset += 2;
    return offset < text_.size() ? text_[offset] : '\n';
  }
  void skip_continuations() {
    for (; continuation_at(at_); at_ += 2) ++line_;
  }
  void skip() {
    if (here() == '\n') ++line_;
    ++at_;
    skip_continuations();
  }
  /// Like `skip`, but the letter becomes part of the directive being read.
  void take() {
    if (open_) open_->rest += here();
    skip();
  }

  void step() {
    const char letter = here();
    if (letter == '\n') {
      if (open_) close_directive();
      line_is_blank_ = true;
      skip();
    } else if (letter == ' ' || letter == '\t' || letter == '\f' || letter == '\v') {
      if (open_) open_->rest += ' ';
      skip();
    } else if (letter == '/' && (next() == '/' || next() == '*')) {
      skip_comment();
    } else if (std::exchange(line_is_blank_, false) && (letter == '#' || (letter == '%' && next() == ':'))) {
      open_ = Directive{.begin = at_, .line = line_};
      if (letter == '%') skip();
      skip();
    } else if (letter == '"' || letter == '\'') {
      take_literal();
    } else if (is_word_letter(letter)) {
      take_word();
    } else {
      if (std::string_view(";{()<>,=").find(letter) != std::string_view::npos) note({&letter, 1});
      take();
    }
  }

  void skip_comment() {
    skip();
    if (here() == '/') {
      while (here() != '\n') skip();
      return;
    }
    skip();
    while (!done() && (here() != '*' || next() != '/')) skip();
    for (int i = 0; i < 2 && !done(); ++i) skip();
    if (open_) open_->rest += ' ';
  }

  /// A literal left open, like the apostrophe in `#error don't`, ends with its line.
  void take_literal() {
    const std::size_t begin = at_;
    const char quote = here();
    take();
    while (here() != '\n' && here() != quote) {
      if (here() == '\\' && next() != '\n') take();
      take();
    }
    note_assembler_includes(text_.substr(begin, at_ - begin));
    if (here() == quote) take();
  }

  void take_raw_literal() {
    const auto head = text_.substr(at_ + 1, 17);  // the standard allows a delimiter 16 letters
    const auto open = head.find('(');
    if (open == std::string_view::npos) return;
    const std::string closing = base::format("){}\"", head.substr(0, open));
    const auto found = text_.find(closing, at_);
    const auto literal =
        text_.substr(at_, found == std::string_view::npos ? found : found + closing.size() - at_);
    note_assembler_includes(literal);
    line_ += static_cast<int>(std::ranges::count(literal, '\n'));
    if (open_) open_->rest += literal;
    at_ += literal.size();
    skip_continuations();
  }

  void take_word() {
    const bool number = is_digit(here());
    word_.clear();
    while (is_word_letter(here()) || (number && here() == '\'' && is_word_letter(next()))) {
      word_ += here();
      take();
    }
    if (here() == '"' &&
        (word_ == "R" || word_ == "LR" || word_ == "uR" || word_ == "UR" || word_ == "u8R")) {
      take_raw_literal();
    } else if (!number) {
      note(word_);
    }
  }

  void note(std::string_view word) {
    if (words_ != nullptr) words_->push_back({std::string(word), line_, open_.has_value()});
  }

  void note_assembler_includes(std::string_view literal) {
    if (words_ == nullptr) return;
    for (const std::string_view name : {".include", ".incbin"}) {
      for (auto at = literal.find(name); at != std::string_view::npos; at = literal.find(name, at + 1)) {
        const auto operand = base::trim(literal.substr(at + name.size()));
        if (operand.starts_with('"') || operand.starts_with("\\\"")) note(name);
      }
    }
  }

  void close_directive() {
    Directive directive = *std::exchange(open_, std::nullopt);
    const std::string_view whole = base::trim(directive.rest);
    directive.name = leading_word(whole);
    directive.rest = std::string(base::trim(whole.substr(directive.name.size())));
    directive.end = std::min(at_, text_.size());
    directives_.push_back(std::move(directive));
  }

  std::string_view text_;
  std::vector<Word>* words_;
  std::size_t at_ = 0;
  int line_ = 1;
  bool line_is_blank_ = true;
  std::string word_;
  std::optional<Directive> open_;
  std::vector<Directive> directives_;
};

}  // namespace

std::string clean_text(std::string_view text, std::string_view label) {
  if (text.find('\0') != std::string_view::npos) {
    base::fail(Errc::invalid_template,
               "{}: holds a zero byte, so it is UTF-16 or no text at all; save it as UTF-8", label);
  }
  while (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);

  std::string clean;
  clean.reserve(text.size() + 1);
  while (!text.empty()) {
    auto line = text.substr(
        0, static_cast<std::size_t>(
               std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; }) -
               text.begin()));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    const auto last = line.find_last_not_of(" \t");
    if (last != std::string_view::npos && line[last] == '\\') line = line.substr(0, last + 1);
    clean.append(line).push_back('\n');
  }
  while (clean.ends_with("\n\n") && !clean.ends_with("\\\n\n")) clean.pop_back();
  return clean;
}

std::vector<Directive> scan(std::string_view text, std::vector<Word>* words) {
  return Scanner(text, words).run();
}

std::string_view leading_word(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_word_letter)};
}

std::string line_padding(std::string_view text, const Directive& directive) {
  const auto lines = std::ranges::count(text.substr(directive.begin, directive.end - directive.begin), '\n');
  std::string padding(static_cast<std::size_t>(lines), '\n');
  return padding;
}

}  // namespace oncejit::jit
