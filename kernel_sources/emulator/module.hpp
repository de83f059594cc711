// What makes a shared object a module: the state that the library drives, entry points and failures.
#pragma once

#include "machine.hpp"

#define ONCEJIT_EXPORT __attribute__((visibility("default")))

namespace oncejit_emulator {

alignas(shared_anchor_bytes) static thread_local char shared_anchor[shared_anchor_bytes] = {1};
alignas(1024) static unsigned char dynamic_bytes[most_shared_bytes + shared_margin_bytes];
static void* find_static_shared() { return shared_anchor; }
static Machine machine = {{}, {}, {}, {}, 0, nullptr, find_static_shared, dynamic_bytes};

/// `extern __shared__ T name[];` is rewritten to `static T (&name)[] = DynamicShared();`.
struct DynamicShared {
  template <class Array>
  operator Array&() const {
    return *reinterpret_cast<Array*>(dynamic_bytes);
  }
};

template <class T>
union Unpacked {
  explicit Unpacked(const void* bytes) { __builtin_memcpy(static_cast<void*>(&value), bytes, sizeof(T)); }
  T value;
};

/// A constructor, because only a braced list is evaluated from left to right.
struct Call {
  template <class... Parameters>
  __forceinline__ Call(void (*kernel)(Parameters...), const Parameters&... arguments) {
    kernel(arguments...);
  }
};

template <class... Parameters>
__forceinline__ void call(void (*kernel)(Parameters...), void** parameters) {
  Call{kernel, Unpacked<Parameters>(*parameters++).value...};
}

[[noreturn]] __noinline__ inline void fail(const char* problem, const char* detail = "",
                                           const char* file = nullptr, unsigned line = 0) {
  Stop stop = {Stop::failure, line, 0, 0, 0, problem, detail, file};
  machine.stop(&stop);
  __builtin_unreachable();
}

/// How the data that the compiler gives a sanitizer's handler begins.
struct Place {
  const char* file;
  unsigned line;
};

}  // namespace oncejit_emulator

extern "C" {
ONCEJIT_EXPORT oncejit_emulator::Machine* oncejit_machine_v1 = &oncejit_emulator::machine;

// The compiler calls these where a check of -fsanitize fails.
__attribute__((no_sanitize("undefined"))) void __ubsan_handle_type_mismatch_v1_abort(void* data, void*) {
  const auto* place = static_cast<oncejit_emulator::Place*>(data);
  oncejit_emulator::fail("misaligned address", "", place->file, place->line);
}
__attribute__((no_sanitize("undefined"))) void __ubsan_handle_divrem_overflow_abort(void* data, void*,
                                                                                    void*) {
  const auto* place = static_cast<oncejit_emulator::Place*>(data);
  oncejit_emulator::fail("integer division by zero", "", place->file, place->line);
}
}

[[noreturn]] inline void __trap() { oncejit_emulator::fail("trap"); }
[[noreturn]] inline void __assertfail(const char* message, const char* file, unsigned line, const char*,
                                      size_t) {
  oncejit_emulator::fail("assertion failed: ", message, file, line);
}

#define __builtin_trap() __trap()  // HIP's spelling

#if defined(NDEBUG)
#define assert(...) static_cast<void>(0)
#else
#define assert(...) ((__VA_ARGS__) ? void() : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, "", 1))
#endif
