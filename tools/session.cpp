#include "session.hpp"

#include <unistd.h>

#include "printable.hpp"
#include "wording.hpp"

namespace oncejit::cli {

Session::Session(Options given, bool wants_json, Colour colour)
    : json(wants_json),
      out(STDOUT_FILENO, colour),
      options_(std::move(given)),
      errors_(STDERR_FILENO, colour) {}

Options Session::options() {
  Options options = options_;
  options.log_level = options.resolved().log_level;  // before there is a sink, which has another default
  options.log_sink = [this](LogLevel level, std::string_view line) { report(level, line); };
  return options;
}

Options Session::unfrozen_options() {
  Options unfrozen = options();
  unfrozen.frozen = false;
  unfrozen.frozen_manifest = "";
  return unfrozen;
}

Options Session::throwaway_options() {
  Options throwaway = unfrozen_options();
  throwaway.cache_dir = throwaway.record = "";
  throwaway.strict = false;
  throwaway.read_only_caches.emplace();
  throwaway.remote = "";
  return throwaway;
}

void Session::fail(std::string_view message) {
  failed_ = true;
  report(LogLevel::error, message);
}

void Session::report(LogLevel level, std::string_view message) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(bar_shown_, false)) errors_.erase_line();
  errors_.write("oncejit: ");
  if (level == LogLevel::error) errors_.write("error: ", Style::red);
  if (level == LogLevel::warn) errors_.write("warning: ", Style::yellow);
  errors_.lines(message);
  errors_.flush();
}

void Session::progress(std::size_t done, std::size_t total, std::string_view label) {
  constexpr std::size_t length = 24;
  const std::scoped_lock lock(mutex_);
  if (!errors_.interactive()) return;
  errors_.erase_line();
  bar_shown_ = done < total;
  if (bar_shown_) {
    const std::string bar(length * done / total, '#');
    const std::string line = printable(format("[{:.<{}}] {}/{} {}", bar, length, done, total, label));
    errors_.write(start_within(line, errors_.width() - 1));
  }
  errors_.flush();
}

}  // namespace oncejit::cli
