#include "gil.hpp"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace oncejit::python {
namespace {

std::atomic<bool> interpreter_exiting{false};
std::atomic<int> callbacks_running{0};
thread_local int own_callbacks = 0;

/// Before 3.14, Python ends a thread that asks for the GIL too late by unwinding it, through frames that need
/// the GIL. From 3.14 it does what this does.
template <class Take>
auto take_gil_or_sleep(const Take& take) {
  try {
    return take();
  } catch (const abi::__forced_unwind&) {
    while (true) ::pause();
  }
}

struct RunningCallback {
  RunningCallback() {
    ++own_callbacks;
    ++callbacks_running;
  }
  ~RunningCallback() {
    --callbacks_running;
    --own_callbacks;
  }
  RunningCallback(const RunningCallback&) = delete;
  RunningCallback& operator=(const RunningCallback&) = delete;
};

void with_gil_unless_exiting(const std::function<void()>& work) {
  const RunningCallback running;
  if (interpreter_exiting) return;
  const nb::gil_scoped_acquire gil;
  work();
}

}  // namespace

WithoutGil::WithoutGil() : outer_(take_gil_or_sleep(PyGILState_Ensure)), thread_(PyEval_SaveThread()) {}

WithoutGil::~WithoutGil() {
  take_gil_or_sleep([&] { PyEval_RestoreThread(thread_); });
  PyGILState_Release(outer_);
}

Callback::Callback(nb::callable callable)
    : callable_(callable.release().ptr(),
                [](PyObject* object) { with_gil_unless_exiting([&] { Py_DECREF(object); }); }) {}

void Callback::use(const std::function<void(nb::handle)>& call) const {
  with_gil_unless_exiting([&] { call(callable_.get()); });
}

void Callback::notify(const std::function<nb::tuple()>& arguments) const {
  use([&](nb::handle callable) {
    try {
      callable(*arguments());
    } catch (nb::python_error& error) {
      // Ctrl-C during a compile is raised in the first Python code to run, which is this.
      error.matches(PyExc_KeyboardInterrupt) ? PyErr_SetInterrupt() : error.discard_as_unraisable(callable);
    }
  });
}

void end_callbacks_at_exit() {
  ::pthread_atfork(nullptr, nullptr, [] { callbacks_running = own_callbacks; });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    interpreter_exiting = true;
    const WithoutGil unlocked;
    while (callbacks_running > own_callbacks) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }));
}

}  // namespace oncejit::python
