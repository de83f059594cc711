#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "fake_cuda/fake_cuda.hpp"

// cuda.h leaves these incomplete. A context owns all else, so a handle that outlives it is no longer found.
struct CUfunc_st {
  std::string symbol;
  std::vector<std::size_t> parameter_sizes;
  int static_bytes = 0;
  int most_dynamic_bytes = 0;
};

struct CUmod_st {
  std::list<CUfunc_st> functions;
};

struct CUstream_st {
  struct Capture {
    CUstreamCaptureMode mode;
    std::thread::id thread;
    bool spoiled = false;
  };
  std::optional<Capture> capture;
};

struct CUctx_st {
  int device = 0;
  unsigned long long id = 0;  // 0 while it is destroyed, or a primary context that is not initialized
  std::list<CUmod_st> modules;
  std::list<CUstream_st> streams;
  std::map<CUdeviceptr, std::string> memory;
};

namespace fake_cuda {

struct Driver {
  std::mutex mutex;  // guards all below, and everything that a handle points to
  Setup setup;
  Journal journal;
  CUresult status = CUDA_ERROR_NOT_INITIALIZED;
  std::array<CUctx_st, 8> contexts;  // the two primary ones first; the others' handles are used again
  unsigned long long last_id = 0;

  [[nodiscard]] int architecture(int device) const { return setup.architectures.at(device); }
  [[nodiscard]] int most_shared_bytes(int device) const {
    return (architecture(device) >= 90 ? 227 : 163) * 1024;
  }
};

Driver& driver();

/// Ends the call with `failure` unless the condition holds.
inline void need(bool condition, CUresult failure) {
  if (!condition) throw failure;  // NOLINT(*-throw-by-value-catch-by-reference)
}

/// Runs the body of a driver function.
template <class Body>
CUresult call(const Body& body) try {
  const std::scoped_lock lock(driver().mutex);
  if (driver().status == CUDA_SUCCESS) body();
  return driver().status;
} catch (const CUresult& failure) {
  return failure;
}

CUctx_st& current_context();
/// The default streams belong to the current context.
CUctx_st& context_of(CUstream stream);
/// Fails, and spoils the capture, where the thread's capture mode forbids a call that a graph would not
/// replay.
void begin_unsafe_call();

struct Cubin {
  int architecture = 0;
  int toolkit_major = 0;
  std::list<CUfunc_st> functions;
};
/// There is no PTX compiler here, as a driver has none for PTX that is newer than itself.
Cubin read_cubin(const char* image);

}  // namespace fake_cuda
