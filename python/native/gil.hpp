// The interpreter's lock. It is held through a hit, and let go for whatever may wait.
#pragma once

#include <functional>
#include <memory>

#include "bindings.hpp"

namespace oncejit::python {

/// Lets go of the GIL, if this thread has it. Unlike nanobind's guard it nests, and a daemon thread that
/// comes back to a finished interpreter sleeps instead of aborting the process.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyGILState_STATE outer_{};
  PyThreadState* thread_;
};

using ReleasesGil = nb::call_guard<WithoutGil>;

/// A Python callable that the library may copy, call and destroy on any thread.
class Callback {
 public:
  explicit Callback(nb::callable callable);

  /// Runs `call` with the GIL. Once the interpreter has begun to exit, it does nothing.
  void use(const std::function<void(nb::handle callable)>& call) const;

  /// Calls it, and hands an exception to `sys.unraisablehook`.
  void notify(const std::function<nb::tuple()>& arguments) const;

 private:
  std::shared_ptr<PyObject> callable_;
};

/// Has the interpreter's exit wait for running callbacks and stop later ones. Python would end their threads
/// midway, and the library waits for those threads.
void end_callbacks_at_exit();

}  // namespace oncejit::python
