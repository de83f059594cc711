#include "observe/live_counters.hpp"

#include <bit>
#include <utility>

namespace oncejit::observe {

void LiveCounters::claim_shard(unsigned& shard) {
  static std::atomic<std::uint64_t> owned{0};  // a bit for each shard
  struct Claim {
    explicit Claim(unsigned& place) : held(place) {
      std::uint64_t before = owned.load();
      held = static_cast<unsigned>(std::countr_one(before));
      while (held != shared_shard && !owned.compare_exchange_weak(before, before | (before + 1))) {
        held = static_cast<unsigned>(std::countr_one(before));
      }
    }
    ~Claim() {
      if (held != shared_shard) owned &= ~(std::uint64_t{1} << std::exchange(held, shared_shard));
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

    unsigned& held;
  };
  thread_local const Claim claim(shard);
}

void LiveCounters::add(const Counters& increase) {
  const std::scoped_lock lock(mutex_);
  rest_ += increase;
}

Counters LiveCounters::read() const {
  const std::scoped_lock lock(mutex_);
  Counters counters = rest_;
  for (const auto& shard : shards_) {
    const auto both = shard.launches_that_hit.load(std::memory_order_relaxed);
    counters.launches += both;
    counters.memory_hits += both + shard.memory_hits.load(std::memory_order_relaxed);
  }
  return counters;
}

}  // namespace oncejit::observe
