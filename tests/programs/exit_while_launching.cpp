// Ends the process with status 7 while other threads launch. The argument says where the engine lives
// (`static` or `local`), or that a `thread` calls exit, or that the threads are still `compiling`.
#include <atomic>
#include <cstdlib>
#include <string>
#include <thread>

#include <oncejit/oncejit.hpp>

namespace {

std::atomic<int> threads_launching{0};

void keep_launching(const oncejit::Template& idle, int device, bool compiling) {
  for (int round = 0;; ++round) {
    const oncejit::Kernel kernel = idle.specialize({{"variant", compiling ? round % 64 : 0}});
    kernel.prepare(device);
    (void)kernel.try_prepare(device);
    kernel.launch({.grid = 1, .block = 1, .device = device});
    if (round == 0) ++threads_launching;
  }
}

void start_threads(oncejit::Engine& engine, bool compiling) {
  const auto idle = engine.load_source("idle", R"(#pragma oncejit kernel idle
    #pragma oncejit specialize variant: 0..63
    template <int variant> __global__ void idle() {})");
  for (int thread = 0; thread < 4; ++thread)
    std::thread(keep_launching, idle, thread % 2, compiling).detach();
  while (threads_launching < 4) std::this_thread::yield();
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::string mode = arguments[1];
  if (mode == "local") {
    oncejit::Engine engine;
    start_threads(engine, false);
    return 7;
  }
  static oncejit::Engine engine;
  start_threads(engine, mode == "compiling");
  std::thread([] {
    while (true) engine.synchronize();
  }).detach();
  if (mode == "thread") std::thread([] { std::exit(7); }).join();
  return 7;
}
