// `exit` destroys a compiler's static objects while other threads go on, so those may start no compile then.
#pragma once

#include <atomic>
#include <thread>

#include "base/fork.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit::jit {

inline std::atomic<std::thread::id> exiting_thread;

/// Waits for the compiles that are running.
inline void close_exit_gate() {
  exiting_thread = std::this_thread::get_id();
  base::wait_for_quiet();
}

/// Call it inside the `NoFork` that holds the compile.
inline void pass_exit_gate() {
  const std::thread::id exiting = exiting_thread;
  if (exiting != std::thread::id() && exiting != std::this_thread::get_id())
    throw DriverShutDown(Errc::unavailable, "cannot compile: another thread is ending the process");
}

}  // namespace oncejit::jit
