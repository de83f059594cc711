#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <oncejit/engine.hpp>

#include "bindings.hpp"

namespace oncejit::python {

/// What a Python `Engine` holds. Its start and its end may wait for threads that call Python, so both let go
/// of the GIL, and so do its kernels when they miss.
class BoundEngine {
 public:
  explicit BoundEngine(Options options);
  ~BoundEngine();
  BoundEngine(const BoundEngine&) = delete;
  BoundEngine& operator=(const BoundEngine&) = delete;

  Engine& operator*() { return *engine_; }
  Engine* operator->() { return &*engine_; }

 private:
  std::optional<Engine> engine_;
};

/// The Python object of `oncejit.default_engine()`, made at its first use.
nb::object default_engine();

/// Changes whenever the default engine does. The GIL guards it.
inline std::uint64_t default_engine_number = 0;

/// The default engine's `Operation`, such as `ops::Rope`, made once for each engine. It is a copy, since
/// another thread may replace the engine while this one compiles.
template <class Operation>
Operation default_operation() {
  static std::optional<Operation> operation;  // the GIL guards both
  static std::uint64_t made_for = 0;
  if (!operation || made_for != default_engine_number) {
    const nb::object engine = default_engine();
    const std::uint64_t number = default_engine_number;
    operation = Operation(*nb::cast<BoundEngine&>(engine));
    made_for = number;
  }
  return *operation;
}

}  // namespace oncejit::python
