#include "observe/live_counters.hpp"

#include <barrier>
#include <thread>

#include <catch2/catch_test_macros.hpp>

TEST_CASE("no count is lost with more threads than shards, or when threads come and go") {
  constexpr int thread_count = 80;
  oncejit::observe::LiveCounters counters;
  for (int wave = 0; wave < 2; ++wave) {
    std::barrier all_own_a_shard(thread_count);
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (int thread = 0; thread < thread_count; ++thread) {
      threads.emplace_back([&] {
        counters.count_memory_hit();
        all_own_a_shard.arrive_and_wait();
        for (int launch = 0; launch < 5000; ++launch) counters.count_launch_that_hit();
      });
    }
  }
  CHECK(counters.read().launches == 2 * thread_count * 5000);
  CHECK(counters.read().memory_hits == 2 * thread_count * 5001);
}
