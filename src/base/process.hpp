#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace oncejit::base {

struct Command {
  /// The program, looked up on this process's `PATH` if it has no slash, then its arguments. No shell runs.
  std::vector<std::string> arguments;
  /// Variables to set, or with `std::nullopt` to leave out.
  std::map<std::string, std::optional<std::string>> environment;
  bool inherit_environment = true;
  std::filesystem::path working_dir;  // empty: this process's
  std::string input;                  // all of its standard input
  bool own_group = false;  // so that a terminal's Ctrl-C, which this process may survive, misses it
};

struct Finished {
  /// The status where this process ignores SIGCHLD, or a handler of it has taken the real one.
  static constexpr int lost = -1;

  int status = 0;  // the exit code, or 128 plus the signal that ended the program
  std::string output;
  std::string errors;
};

/// A running program, which holds none of this process's files. One that nobody waited for is killed.
class Process {
 public:
  /// Throws `Errc::io` where the program cannot be started.
  explicit Process(const Command& command);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] pid_t id() const { return id_; }
  /// Call it once.
  Finished wait();

 private:
  File output_;
  File errors_;
  pid_t id_ = 0;
};

Finished run(const Command& command);

}  // namespace oncejit::base
