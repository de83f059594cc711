#include "jit/exit_gate.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "jit/engine_state.hpp"

namespace oncejit::jit {
namespace {

std::atomic<bool> gate_closed{false};
thread_local bool this_thread_exits = false;

void close_exit_gate() {
  if (std::exchange(this_thread_exits, true)) return;
  EngineState::wind_down_all();
  gate_closed = true;
  base::wait_for_quiet();
}

/// `exit` destroys the calling thread's objects before any static one. Any other thread's end looks the same
/// from here, so only the main thread's can be taken for the end of the process.
struct MainThreadExit {
  MainThreadExit() = default;
  MainThreadExit(const MainThreadExit&) = delete;
  MainThreadExit& operator=(const MainThreadExit&) = delete;
  ~MainThreadExit() {
    if (::gettid() == ::getpid()) close_exit_gate();
  }
};

[[maybe_unused]] const bool armed_as_the_library_loads = (arm_exit_gate(), true);

}  // namespace

void arm_exit_gate() {
  const base::NoFork no_fork;  // both registrations take a lock of the C library's
  thread_local const MainThreadExit on_exit;
  (void)std::atexit(close_exit_gate);  // the latest handler runs first
}

ExitGatePass::ExitGatePass() {
  if (!gate_closed) return;
  // Another thread's launch is dropped, since an exception there would turn the exit status into a crash.
  if (!this_thread_exits)
    throw DriverShutDown(Errc::unavailable, "cannot compile: another thread is ending the process");
  throw Error(Errc::unavailable,
              "cannot compile while the process exits; prepare the kernels that a static object's "
              "destructor or an atexit handler needs beforehand");
}

}  // namespace oncejit::jit
