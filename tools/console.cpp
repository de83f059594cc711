#include "console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <limits>
#include <system_error>

#include <oncejit/error.hpp>

#include "printable.hpp"

namespace oncejit::cli {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool wants_colour(Colour colour, bool interactive) {
  if (colour != Colour::automatic) return colour == Colour::always;
  if (!variable("NO_COLOR").empty()) return false;
  const auto forced = variable("CLICOLOR_FORCE");
  return (!forced.empty() && forced != "0") || (interactive && variable("CLICOLOR") != "0");
}

std::size_t terminal_width(int descriptor) {
  winsize size{};
  if (::ioctl(descriptor, TIOCGWINSZ, &size) != 0) return std::numeric_limits<std::size_t>::max();
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Console::Console(int descriptor, Colour colour)
    : descriptor_(descriptor),
      interactive_(::isatty(descriptor) == 1 && variable("TERM") != "dumb"),
      coloured_(wants_colour(colour, interactive_)),
      width_(terminal_width(descriptor)) {}

void Console::append(std::string_view safe, Style style) {
  constexpr std::array codes{"", "\033[1m", "\033[2m", "\033[31m", "\033[32m", "\033[33m", "\033[36m"};
  const bool styled = coloured_ && style != Style::plain && !safe.empty();
  if (styled) pending_ += codes.at(static_cast<std::size_t>(style));
  pending_ += safe;
  if (styled) pending_ += "\033[m";
}

Console& Console::write(std::string_view text, Style style) {
  append(printable(text), style);
  return *this;
}

void Console::line(std::string_view text, Style style) {
  append(printable(text, "\t"), style);
  pending_ += '\n';
  if (pending_.size() >= 1U << 16U) flush();
}

void Console::lines(std::string_view text) {
  for (const auto part : lines_of(text)) line(part);
}

void Console::say(std::string_view text, Style style) {
  const std::string safe = printable(text);
  for (const auto part : wrapped(safe, width_)) line(part, style);
}

void Console::json(const Json& value) { pending_.append(value.text()) += '\n'; }

void Console::erase_line() {
  if (interactive_) pending_ += "\r\033[K";
}

void Console::flush() {
  const std::string text = std::exchange(pending_, {});
  for (std::string_view rest = text; !rest.empty();) {
    const auto written = ::write(descriptor_, rest.data(), rest.size());
    if (written >= 0) {
      rest.remove_prefix(written);
    } else if (descriptor_ == STDERR_FILENO && errno != EINTR) {
      return;  // there is nowhere left to say so
    } else if (errno == EPIPE) {
      throw ClosedPipe();
    } else if (errno != EINTR) {
      throw Error(Errc::io, "cannot write to standard output: " + std::generic_category().message(errno));
    }
  }
}

}  // namespace oncejit::cli
