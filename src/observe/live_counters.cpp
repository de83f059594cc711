#include "observe/live_counters.hpp"

namespace oncejit::observe {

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
