#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include <oncejit/options.hpp>

#include "console.hpp"

namespace oncejit::cli {

/// What every command is given: the global options, and the two outputs.
class Session {
 public:
  Session(Options given, bool wants_json, Colour colour);

  /// The global options, with the library's log lines going to standard error.
  [[nodiscard]] Options options();

  /// The same for an engine that may compile: an image that sets ONCEJIT_FROZEN for its program is warmed
  /// while it is built.
  [[nodiscard]] Options unfrozen_options();

  /// The same for an engine that really compiles and leaves no trace, whatever the environment says.
  [[nodiscard]] Options throwaway_options();

  /// Reports a failure on standard error, which makes the exit status 1. The command goes on.
  void fail(std::string_view message);
  [[nodiscard]] bool failed() const { return failed_; }
  /// Remarks on standard error, where they stay out of pipes.
  void warn(std::string_view message) { report(LogLevel::warn, message); }
  void note(std::string_view message) { report(LogLevel::info, message); }
  /// Draws a bar on standard error, if that is a terminal. It goes away when all is done.
  void progress(std::size_t done, std::size_t total, std::string_view label);

  const bool json;
  Console out;

 private:
  void report(LogLevel level, std::string_view message);

  Options options_;
  bool failed_ = false;
  std::mutex mutex_;  // guards the two below, since the library logs from its own threads
  Console errors_;
  bool bar_shown_ = false;
};

}  // namespace oncejit::cli
