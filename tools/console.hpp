#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "json.hpp"

namespace oncejit::cli {

enum class Style : std::uint8_t { plain, bold, dim, red, green, yellow, cyan };
enum class Colour : std::uint8_t { automatic, always, never };

/// Thrown when nobody reads the output any more, as after `| head`.
struct ClosedPipe {};

/// Standard output or standard error. Whatever the text holds, only this class writes control characters.
class Console {
 public:
  Console(int descriptor, Colour colour);

  /// Whether a line can be drawn over.
  [[nodiscard]] bool interactive() const { return interactive_; }
  /// The terminal's columns; without a terminal, more than any line has.
  [[nodiscard]] std::size_t width() const { return width_; }

  /// Part of a line.
  Console& write(std::string_view text, Style style = Style::plain);
  /// The rest of a line, as it is. Tabs stay.
  void line(std::string_view text = {}, Style style = Style::plain);
  /// Several lines, as they are.
  void lines(std::string_view text);
  /// A line that is broken between words to fit the terminal.
  void say(std::string_view text, Style style = Style::plain);
  void json(const Json& value);
  /// Takes back the unfinished line, on an interactive terminal.
  void erase_line();

  /// Throws `ClosedPipe`, or `Errc::io`.
  void flush();

 private:
  void append(std::string_view safe, Style style);

  int descriptor_;
  bool interactive_;
  bool coloured_;
  std::size_t width_;
  std::string pending_;
};

}  // namespace oncejit::cli
