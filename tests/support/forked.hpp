#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "base/files.hpp"

namespace oncejit::test {

/// Runs a function in a forked child, which must not use Catch2's assertions: it returns text instead. A
/// child that still runs when this is destroyed is killed.
class Forked {
 public:
  explicit Forked(const std::function<std::string()>& body);
  ~Forked();
  Forked(const Forked&) = delete;
  Forked& operator=(const Forked&) = delete;

  /// Waits for the end. Gives what the function returned, `threw: <message>` or `signal <number>`.
  std::string result();
  void send(int signal) const;

 private:
  pid_t pid_;
  base::File output_;
};

/// Lets one process or thread wait for another. Make it before the fork.
class Baton {
 public:
  Baton();
  void pass() const;
  /// Throws after a minute, so that a broken test ends.
  void await() const;

 private:
  base::File reading_;
  base::File writing_;
};

/// In a child: turns root into an ordinary user, whom permissions bind. Any other user stays who they are.
void become_user(uid_t user, gid_t group);

}  // namespace oncejit::test
