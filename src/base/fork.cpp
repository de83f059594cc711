#include "base/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>

namespace oncejit::base {
namespace {

// A count and a flag rather than a read-write lock, whose state a child could not safely reset.
std::atomic<int> threads_inside{0};
std::atomic<int> forks_waiting{0};
std::atomic<std::uint64_t> generation{0};
thread_local int depth = 0;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }
int own_share() { return depth > 0 ? 1 : 0; }

void before_fork() {
  ++forks_waiting;
  while (threads_inside > own_share()) pause_briefly();
}

void in_parent() { --forks_waiting; }

void in_child() {
  threads_inside = own_share();
  forks_waiting = 0;
  ++generation;
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

void NoFork::enter() {
  if (depth++ > 0) return;
  for (++threads_inside; forks_waiting > 0; ++threads_inside) {
    --threads_inside;
    while (forks_waiting > 0) pause_briefly();
  }
}

void NoFork::leave() {
  if (--depth == 0) --threads_inside;
}

void wait_for_quiet() {
  before_fork();
  in_parent();
}

std::uint64_t fork_generation() { return generation; }

}  // namespace oncejit::base
