#include "jit/emulator/scheduler.hpp"

#include <bit>

#include "base/text.hpp"

namespace oncejit::jit::emulator {

std::string to_string(const Index& index) { return base::format("({}, {}, {})", index.x, index.y, index.z); }

Scheduler::Scheduler(std::string_view kernel, Fibers& fibers, Machine& machine, Entry entry,
                     void** parameters, unsigned warp_size)
    : kernel_(kernel),
      fibers_(fibers),
      threads_{.machine = &machine, .entry = entry, .parameters = parameters, .warp_size = warp_size},
      warp_shift_(std::countr_zero(warp_size)) {
  const Index size = machine.block_size;
  threads_.count = size.x * size.y * size.z;
  indices_.reserve(threads_.count);
  for (unsigned z = 0; z < size.z; ++z) {
    for (unsigned y = 0; y < size.y; ++y) {
      for (unsigned x = 0; x < size.x; ++x) indices_.push_back({x, y, z});
    }
  }
  threads_.indices = indices_.data();
  parked_.resize(threads_.count);
  warps_.resize((threads_.count + warp_size - 1) / warp_size);
  fibers_.reset();
}

void Scheduler::run_block() {
  threads_.started = 0;
  Fiber fiber = fibers_.start(threads_);
  if (fiber.stop == nullptr) return;

  alive_ = threads_.count;
  for (unsigned thread = 0; thread < threads_.count; ++thread) warp_of(thread).alive |= bit_of(thread);
  // The fiber began with the thread `first`, and went on to the unstarted threads from `next`.
  for (unsigned first = 0, next = 1;;) {
    const unsigned waiting = fiber.stop == nullptr ? threads_.count : threads_.current;
    if (first != waiting) exited(first);
    for (; next < threads_.started; ++next) {
      if (next != waiting) exited(next);
    }
    if (fiber.stop != nullptr) stopped(waiting, fiber);
    if (alive_ == 0) return;
    if (at_barrier_.size() == alive_) complete_barrier();

    if (!ready_.empty()) {
      first = ready_.back();
      ready_.pop_back();
      fiber = fibers_.resume(threads_, first, parked_[first]);
    } else if (next < threads_.count) {
      first = next++;
      fiber = fibers_.start(threads_);
    } else {
      fail_deadlock();
    }
  }
}

void Scheduler::exited(unsigned thread) {
  --alive_;
  Warp& warp = warp_of(thread);
  warp.alive &= ~bit_of(thread);
  for (Bits rest = warp.waiting; rest != 0; rest &= (rest - 1) & warp.waiting) {
    complete_exchange(thread - lane_of(thread) + std::countr_zero(rest));
  }
}

void Scheduler::stopped(unsigned thread, const Fiber& fiber) {
  const Stop& stop = *fiber.stop;
  parked_[thread] = fiber;
  if (stop.kind == Stop::failure) {
    const auto place = stop.file == nullptr ? "" : base::format("{}:{}: ", stop.file, stop.source);
    fail(thread, place + stop.problem + stop.detail);
  } else if (stop.kind == Stop::barrier) {
    at_barrier_.push_back(thread);
  } else if ((stop.lanes & bit_of(thread)) == 0) {
    fail(thread, base::format("lane {} is not in its own mask {:#x}; a warp has {} lanes here",
                              lane_of(thread), stop.lanes, threads_.warp_size));
  } else {
    warp_of(thread).waiting |= bit_of(thread);
    complete_exchange(thread);
  }
}

void Scheduler::complete_barrier() {
  Bits count = 0;
  for (const unsigned thread : at_barrier_) count += parked_[thread].stop->value;
  for (const unsigned thread : at_barrier_) parked_[thread].stop->result = count;
  // The last to come goes first, so a kernel that relies on an order among its threads does not get it.
  ready_.swap(at_barrier_);
}

/// Completes the shuffle or vote in which `thread` waits, if every living lane of its mask has come to it.
void Scheduler::complete_exchange(unsigned thread) {
  Warp& warp = warp_of(thread);
  const Stop& own = *parked_[thread].stop;
  const Bits lanes = own.lanes & warp.alive;
  if ((lanes & ~warp.waiting) != 0) return;

  const unsigned lane_zero = thread - lane_of(thread);
  Bits votes = 0;
  for (Bits rest = lanes; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    const Stop& other = *parked_[lane_zero + lane].stop;
    if (other.kind != own.kind || other.lanes != own.lanes) return;
    votes |= (other.value & 1U) << lane;
  }
  for (Bits rest = lanes; rest != 0; rest &= rest - 1) {
    const unsigned member = lane_zero + std::countr_zero(rest);
    Stop& stop = *parked_[member].stop;
    if (stop.kind == Stop::vote) {
      stop.result = votes;
    } else {  // a lane that takes no part gives an undefined value on a GPU, and a NaN here
      stop.result =
          (lanes & bit_of(stop.source)) != 0 ? parked_[lane_zero + stop.source].stop->value : ~Bits{0};
    }
    ready_.push_back(member);
  }
  warp.waiting &= ~lanes;
}

/// A barrier alone always completes, so some thread waits for lanes of its warp.
void Scheduler::fail_deadlock() {
  unsigned thread = 0;
  while ((warp_of(thread).waiting & bit_of(thread)) == 0) ++thread;
  fail(thread,
       base::format("deadlock: it waits for the lanes {:#x} in a shuffle, vote or __syncwarp, but some of "
                    "them wait {}; every lane of a mask must make the same call",
                    parked_[thread].stop->lanes,
                    warp_of(thread).waiting == warp_of(thread).alive ? "in another" : "in __syncthreads"));
}

void Scheduler::fail(unsigned thread, const std::string& problem) const {
  base::fail(Errc::device, "{}: block {}, thread {}: {}", kernel_, to_string(threads_.machine->block_index),
             to_string(indices_[thread]), problem);
}

}  // namespace oncejit::jit::emulator
