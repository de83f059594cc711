#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>

#include <oncejit/error.hpp>

#include "base/fork.hpp"

namespace oncejit::base {

/// Work was given up because an engine or the process is ending. It says nothing about what was asked.
struct Cancelled : Error {
  using Error::Error;
};

/// Runs jobs on threads that exist only while there is work, at most one for each core. The threads use this
/// object to their last instruction, so it is never destroyed.
class Background {
 public:
  /// `job` must not throw. After `stop`, or where no thread can be started, this returns false and keeps
  /// nothing.
  bool submit(std::function<void()> job);

  /// Drops the jobs that have not started, and waits for the others.
  void stop();

  /// Whether this thread runs a job that `stop` is waiting for. Such a job must not wait for others in turn.
  static bool job_is_cancelled();
  /// Throws `Cancelled` if so.
  static void leave_if_cancelled();

 private:
  void work();
  void forget_the_parents_work();

  Mutex mutex_;  // guards all below
  std::deque<std::function<void()>> jobs_;
  unsigned threads_ = 0;
  std::uint64_t generation_ = fork_generation();
  bool stopped_ = false;
};

/// The cores that this process may run on.
unsigned usable_cores();

}  // namespace oncejit::base
