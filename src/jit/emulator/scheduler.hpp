#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jit/emulator/fibers.hpp"

namespace oncejit::jit::emulator {

/// `(1, 0, 0)`
std::string to_string(const Index& index);

/// Runs the blocks of one launch: decides which thread goes next, and completes barriers, shuffles and votes.
class Scheduler {
 public:
  /// The machine's `block_size` is set.
  Scheduler(std::string_view kernel, Fibers& fibers, Machine& machine, Entry entry, void** parameters,
            unsigned warp_size);

  /// Runs the block at the machine's `block_index`. Throws `Errc::device`.
  void run_block();

 private:
  using Bits = oncejit_emulator::Bits;
  struct Warp {
    Bits alive = 0;
    Bits waiting = 0;  // in a shuffle or a vote
  };

  void exited(unsigned thread);
  void stopped(unsigned thread, const Fiber& fiber);
  void complete_barrier();
  void complete_exchange(unsigned thread);
  [[noreturn]] void fail_deadlock();
  [[noreturn]] void fail(unsigned thread, const std::string& problem) const;

  Warp& warp_of(unsigned thread) { return warps_[thread >> warp_shift_]; }
  [[nodiscard]] unsigned lane_of(unsigned thread) const { return thread & (threads_.warp_size - 1); }
  [[nodiscard]] Bits bit_of(unsigned thread) const { return Bits{1} << lane_of(thread); }

  std::string_view kernel_;
  Fibers& fibers_;
  Threads threads_;
  int warp_shift_;
  std::vector<Index> indices_;
  std::vector<Fiber> parked_;  // by thread
  std::vector<Warp> warps_;
  std::vector<unsigned> ready_;  // the last goes next
  std::vector<unsigned> at_barrier_;
  unsigned alive_ = 0;
};

}  // namespace oncejit::jit::emulator
