// `exit` destroys a compiler's static objects while other threads go on. So the first thing that it does is
// close this gate: engines end their background work, running compiles finish, and no other starts.
#pragma once

#include "base/fork.hpp"

namespace oncejit::jit {

/// Has `exit` close the gate before it destroys any static object that exists now. Where the main thread has
/// called this and exits, that holds for later objects too.
void arm_exit_gate();

/// Held while a compiler's library is at work. Throws `Errc::unavailable` once the gate has closed.
class ExitGatePass {
 public:
  ExitGatePass();
  /// A compiler makes static objects as it is loaded and as it goes.
  ~ExitGatePass() { arm_exit_gate(); }
  ExitGatePass(const ExitGatePass&) = delete;
  ExitGatePass& operator=(const ExitGatePass&) = delete;

 private:
  base::NoFork no_fork_;  // what the gate waits for
};

}  // namespace oncejit::jit
