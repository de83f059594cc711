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
  void count_memory_hit() { count(&Shard::memory_hits); }
  void count_launch_that_hit() { count(&Shard::launches_that_hit); }

  /// For misses.
  void add(const Counters& increase);

  [[nodiscard]] Counters read() const;

 private:
  struct alignas(64) Shard {
    std::atomic<std::uint64_t> launches_that_hit{0};
    std::atomic<std::uint64_t> memory_hits{0};
  };

  /// A thread owns a shard until it ends, so it needs no locked instruction. Right after a launch, one would
  /// wait for the driver's writes to reach the device. Threads beyond the shards share the last one.
  void count(std::atomic<std::uint64_t> Shard::* which) {
    const unsigned shard = own_shard();
    auto& counter = shards_[shard].*which;
    if (shard == shared_shard) {
      counter.fetch_add(1, std::memory_order_relaxed);
    } else {
      counter.store(counter.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
  }

  static unsigned own_shard() {
    thread_local unsigned shard = no_shard;
    if (shard == no_shard) claim_shard(shard);
    return shard;
  }
  static void claim_shard(unsigned& shard);

  static constexpr unsigned shared_shard = 64;
  static constexpr unsigned no_shard = 65;

  std::array<Shard, shared_shard + 1> shards_;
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
