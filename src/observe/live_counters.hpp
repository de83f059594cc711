#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include <oncejit/observe.hpp>

#include "base/fork.hpp"

namespace oncejit::observe {

/// The counts of one template's name, as threads raise them.
class LiveCounters {
 public:
  // A hit's counts go to a cache line of the thread's own, so that threads do not slow each other.
  void count_memory_hit() { own_shard().memory_hits.fetch_add(1, std::memory_order_relaxed); }
  void count_launch_that_hit() { own_shard().launches_that_hit.fetch_add(1, std::memory_order_relaxed); }

  /// For misses.
  void add(const Counters& increase);

  [[nodiscard]] Counters read() const;

 private:
  struct alignas(64) Shard {
    std::atomic<std::uint64_t> launches_that_hit{0};
    std::atomic<std::uint64_t> memory_hits{0};
  };
  static constexpr unsigned shard_count = 64;

  Shard& own_shard() {
    static std::atomic<unsigned> threads_seen{0};
    thread_local unsigned index = shard_count;
    if (index == shard_count) index = threads_seen.fetch_add(1, std::memory_order_relaxed) % shard_count;
    return shards_[index];
  }

  std::array<Shard, shard_count> shards_;
  mutable base::Mutex mutex_;  // guards `rest_`
  Counters rest_;
};

/// Measures from its making.
class Stopwatch {
 public:
  [[nodiscard]] std::chrono::nanoseconds elapsed() const { return std::chrono::steady_clock::now() - start_; }
  [[nodiscard]] std::uint64_t nanoseconds() const { return static_cast<std::uint64_t>(elapsed().count()); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace oncejit::observe
