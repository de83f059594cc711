#include "jit/emulator/fibers.hpp"

#include <unistd.h>

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

// Only the functions marked with this, and kernels, run on a fiber's stack. None is instrumented and none
// throws, so sanitizers need not be told of a switch, and a fiber can be dropped without unwinding it. That
// is also why this file uses Boost's bare contexts and not its `fiber` class.
#if defined(__clang__)
#define ONCEJIT_ON_FIBER \
  __attribute__((disable_sanitizer_instrumentation, no_sanitize("address", "undefined")))
#else
#define ONCEJIT_ON_FIBER __attribute__((no_sanitize("address", "thread", "undefined")))
#endif

namespace oncejit::jit::emulator {
namespace {

namespace contexts = boost::context::detail;

// CUDA gives a thread at most 512 KiB. The rest is for the C library's printf.
constexpr std::size_t fiber_stack_bytes = std::size_t{512 + 64} * 1024;

/// Debian compiles Boost's own for programs, with thread-local variables that can keep a library from
/// loading.
struct StackTraits : boost::context::stack_traits {
  static std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }
};
using GuardedStack = boost::context::basic_protected_fixedsize_stack<StackTraits>;

contexts::fcontext_t scheduler_context = nullptr;

ONCEJIT_ON_FIBER void return_to_scheduler(Stop* stop) {
  scheduler_context = contexts::jump_fcontext(scheduler_context, stop).fctx;
}

ONCEJIT_ON_FIBER void make_current(Threads& threads, unsigned thread) {
  threads.current = thread;
  threads.machine->thread_index = threads.indices[thread];
  threads.machine->lane = thread & (threads.warp_size - 1);
}

ONCEJIT_ON_FIBER void run_unstarted_threads(contexts::transfer_t from) {
  scheduler_context = from.fctx;
  auto& threads = *static_cast<Threads*>(from.data);
  while (threads.started < threads.count) {
    make_current(threads, threads.started++);
    threads.entry(threads.parameters);
  }
  return_to_scheduler(nullptr);
}

}  // namespace

Fiber Fibers::start(Threads& threads) {
  if (free_stacks_.empty()) {
    auto* top = static_cast<std::byte*>(GuardedStack(fiber_stack_bytes).allocate().sp);
    // Tops at one offset in their pages would all compete for the same few cache sets.
    stacks_.push_back(top - (stacks_.size() * 320 % 4096));
    free_stacks_.push_back(stacks_.back());
  }
  std::byte* top = free_stacks_.back();
  free_stacks_.pop_back();
  threads.machine->stop = return_to_scheduler;
  return switch_to(threads,
                   {contexts::make_fcontext(top, fiber_stack_bytes - 4096, run_unstarted_threads), top});
}

Fiber Fibers::resume(Threads& threads, unsigned thread, const Fiber& fiber) {
  make_current(threads, thread);
  return switch_to(threads, fiber);
}

Fiber Fibers::switch_to(Threads& threads, Fiber fiber) {
  const auto back = contexts::jump_fcontext(fiber.context, &threads);
  if (back.data == nullptr) free_stacks_.push_back(fiber.stack_top);
  return {back.fctx, fiber.stack_top, static_cast<Stop*>(back.data)};
}

}  // namespace oncejit::jit::emulator
