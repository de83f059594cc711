// A forked child has one thread, so whatever another thread held at that moment stays held for good.
// These types make `fork` wait until nothing of ours, or of a compiler's, is held.
#pragma once

#include <cstdint>
#include <mutex>

namespace oncejit::base {

/// While one is alive, `fork` in another thread waits. They nest. Inside one, never call the user's code and
/// never wait for another thread or process, except on a `Mutex`.
class NoFork {
 public:
  NoFork() { enter(); }
  ~NoFork() { leave(); }
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;

  static void enter();
  static void leave();
};

/// A mutex that is never held in a forked child. Holding it is being inside a `NoFork`.
class Mutex {
 public:
  void lock() {
    NoFork::enter();
    mutex_.lock();
  }
  bool try_lock() {
    NoFork::enter();
    const bool locked = mutex_.try_lock();
    if (!locked) NoFork::leave();
    return locked;
  }
  void unlock() {
    mutex_.unlock();
    NoFork::leave();
  }

 private:
  std::mutex mutex_;
};

/// Waits, as `fork` does, for a moment when no other thread is inside a `NoFork`.
void wait_for_quiet();

/// How many forks lie between the first process and this one. State stamped with another number was
/// inherited, and the thread that would have finished it does not exist here.
std::uint64_t fork_generation();

}  // namespace oncejit::base
