#include "cache/eviction.hpp"

#include <csignal>

#include "cache/cache_fixture.hpp"
#include "cache/entry_format.hpp"

namespace oncejit::test {

namespace {

/// Of every sample whose head_dim has three digits.
std::uint64_t sample_entry_size() { return cache::encode_entry(sample_binary(100)).size(); }

}  // namespace

TEST_CASE_METHOD(CacheFixture, "passing the limit evicts the least recently used entries, down to 90%") {
  options.max_size = 20 * sample_entry_size();
  for (int index = 0; index < 20; ++index)
    put_last_used(sample_binary(100 + index), std::chrono::hours(100 - index));
  REQUIRE(files_under(root / "entries").size() == 20);
  store().find(key_of(sample_binary(100)));
  store().peek(key_of(sample_binary(101)));

  store().put(sample_binary(120));
  for (int head_dim = 100; head_dim <= 120; ++head_dim)
    CHECK(holds(sample_binary(head_dim)) == (head_dim == 100 || head_dim > 103));
}

TEST_CASE_METHOD(CacheFixture,
                 "a wrong or missing count of the bytes in use is corrected, and costs no entry") {
  options.max_size = 4 * sample_entry_size();
  for (const int head_dim : {100, 101, 102}) store().put(sample_binary(head_dim));
  SECTION("missing") { remove(root / "usage"); }
  SECTION("damaged") { base::write_file(root / "usage", std::string(56, '\0')); }
  SECTION("too high") {
    for (int round = 0; round < 5; ++round) store().put(sample_binary(100));
  }
  store().put(sample_binary(103));
  CHECK(inspector().stats().compiled.entries == 4);
  store().put(sample_binary(104));
  CHECK(inspector().stats().compiled.entries == 3);
}

TEST_CASE_METHOD(CacheFixture,
                 "the limit holds and nobody fails while processes store, read and prune at once") {
  options.max_size = 12 * sample_entry_size();
  std::deque<Forked> processes;
  for (int process = 0; process < 4; ++process) {
    processes.emplace_back([&, process]() -> std::string {
      auto disk = store();
      for (int round = 0; round < 60; ++round) {
        disk.put(sample_binary(100 + 100 * process + round));
        const Binary wanted = sample_binary(100 + 100 * (round % 4) + round);
        const auto found = disk.find(key_of(wanted));
        if (!found.damage.empty() || found.binary.value_or(wanted) != wanted) return "a wrong binary";
        if (process == 0 && round % 20 == 0) inspector().prune({.max_size = options.max_size / 2});
        // Without the lock, a count could take in an evicted entry and also the one that took its place.
        const cache::StoreLock still(cache::make_root(dir, false), options.lock_timeout);
        if (inspector().stats().compiled.bytes > options.max_size) return "past the limit";
      }
      return warnings.empty() ? "done" : warnings[0];
    });
  }
  for (auto& process : processes) CHECK(process.result() == "done");
  CHECK(files_under(root / "work").empty());
}

TEST_CASE_METHOD(CacheFixture, "writers killed at any moment leave no damage and do not break the limit") {
  options.max_size = 6 * sample_entry_size();
  for (int round = 0; round < 30; ++round) {
    const Baton started;
    const Forked writer([&]() -> std::string {
      started.pass();
      for (int index = 0;; ++index) store().put(sample_binary(100 + (round * 30 + index) % 900));
    });
    started.await();
    std::this_thread::sleep_for(std::chrono::microseconds(150 * round));
  }
  store().put(sample_binary(100));
  CHECK(inspector().verify().damaged.empty());
  CHECK(inspector().stats().compiled.bytes <= options.max_size);
  CHECK(files_under(root / "work").empty());
}

TEST_CASE_METHOD(CacheFixture,
                 "a process stopped in the middle of a store does not stop the others or spoil the count") {
  options.max_size = 2 * sample_entry_size();
  options.lock_timeout = {};
  store().put(sample_binary(100));
  {
    cache::StoreLock stopped(cache::make_root(dir, false), {});
    store().put(sample_binary(101));
    CHECK(holds(sample_binary(101)));
    stopped.evict({}, 0);  // it goes on, and writes a count that knows of neither entry
  }
  store().put(sample_binary(102));
  CHECK(inspector().stats().compiled.bytes <= options.max_size);
}

}  // namespace oncejit::test
