// Prints how many allocations and mutex locks a thousand hits make. It is a program of its own because it
// replaces functions of the C and C++ libraries.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <iostream>

#include <oncejit/ops/rope.hpp>

namespace {
thread_local int allocations = 0;
thread_local int locks = 0;
}  // namespace

void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);  // NOLINT(*-no-malloc)
}
void operator delete(void* memory) noexcept { std::free(memory); }  // NOLINT(*-no-malloc)
void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}  // NOLINT(*-no-malloc)

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  ++locks;
  return reinterpret_cast<int (*)(pthread_mutex_t*)>(::dlsym(RTLD_NEXT, "pthread_mutex_lock"))(mutex);
}

int main() try {
  using namespace oncejit;
  Engine engine({.cache_dir = "", .emulate = 32});
  const ops::Rope rope(engine);
  // The emulator itself locks, so the grid is empty. That leaves all of the way up to the device's launch.
  const ops::Tensor q(nullptr, bf16, {1, 2, 0, 64});
  const ops::Tensor table(nullptr, bf16, {0, 64});
  const auto report = [&](const char* name, int calls) {
    allocations = locks = 0;
    for (int call = 0; call < calls; ++call) {
      rope.forward({.q = q, .cos = table, .sin = table, .q_out = q});
      rope.kernel(bf16, 64).prepare();
    }
    std::cout << name << (allocations > 0 ? " allocates" : "") << (locks > 0 ? " locks" : "") << '\n';
  };
  report("miss", 1);
  report("hit", 1000);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
