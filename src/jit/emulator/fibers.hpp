#pragma once

#include <cstddef>
#include <vector>

#include "jit/emulator/module.hpp"

namespace oncejit::jit::emulator {

using oncejit_emulator::Index;
using oncejit_emulator::Stop;

/// The threads of a block, as the fibers see them.
struct Threads {
  Machine* machine = nullptr;
  Entry entry = nullptr;
  void** parameters = nullptr;
  const Index* indices = nullptr;
  unsigned warp_size = 0;
  unsigned count = 0;
  unsigned started = 0;
  unsigned current = 0;
};

struct Fiber {
  void* context = nullptr;
  std::byte* stack_top = nullptr;
  Stop* stop = nullptr;  // why its thread waits; null once the fiber has ended
};

/// A fiber runs thread after thread until one has to wait, so a kernel that never synchronizes takes only
/// one. Only one fiber may run in the process at a time.
class Fibers {
 public:
  /// Drops the fibers that a failed launch left waiting.
  void reset() { free_stacks_ = stacks_; }
  /// Both run until the thread `threads.current` has to wait, or until no thread is left to start.
  Fiber start(Threads& threads);
  Fiber resume(Threads& threads, unsigned thread, const Fiber& fiber);

 private:
  Fiber switch_to(Threads& threads, Fiber fiber);

  std::vector<std::byte*> stacks_;  // their tops; they are kept for good
  std::vector<std::byte*> free_stacks_;
};

}  // namespace oncejit::jit::emulator
