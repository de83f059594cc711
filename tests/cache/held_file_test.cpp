#include <unistd.h>

#include <atomic>
#include <csignal>

#include "cache/cache_fixture.hpp"

namespace oncejit::test {

namespace {

struct LockFixture : CacheFixture {
  Binary binary = sample_binary();
  Key key = key_of(binary);
  Baton ready;

  /// The engine's path on a miss. True where it had to compile.
  bool get_or_compile() const {
    auto disk = store();
    if (disk.find(key).binary) return false;
    const cache::KeyLock lock = disk.lock(key);
    if (disk.find(key).binary) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    disk.put(binary);
    return true;
  }

  [[nodiscard]] int compiles_among_processes(int count) const {
    const Baton start;
    std::deque<Forked> processes;
    for (int index = 0; index < count; ++index)
      processes.emplace_back([&] { return start.await(), get_or_compile() ? "1" : "0"; });
    for (int index = 0; index < count; ++index) start.pass();
    int compiles = 0;
    for (auto& process : processes) compiles += std::stoi(process.result());
    return compiles;
  }

  [[nodiscard]] std::string hold_for_good() const {
    const cache::KeyLock lock = store().lock(key);
    ready.pass();
    Baton().await();
    return "";
  }

  [[nodiscard]] bool is_free() const {
    return static_cast<bool>(
        cache::HeldFile::try_lock(cache::work_folder(cache::make_root(dir, false)), key.hex()));
  }
};

}  // namespace

TEST_CASE_METHOD(LockFixture, "eight processes that miss one key in an empty folder compile once") {
  CHECK(compiles_among_processes(8) == 1);
  CHECK(files_under(root / "work").empty());
}

TEST_CASE_METHOD(LockFixture, "stores in one process exclude each other") {
  std::atomic<int> inside{0};
  std::atomic<int> overlaps{0};
  on_threads(6, [&](int) {
    for (int round = 0; round < 50; ++round) {
      const cache::KeyLock lock = store().lock(key);
      if (++inside != 1) ++overlaps;
      std::this_thread::yield();
      --inside;
    }
  });
  CHECK(overlaps == 0);
  CHECK(files_under(root / "work").empty());
}

TEST_CASE_METHOD(LockFixture, "a held key holds up neither other keys nor hits, and its lock can be moved") {
  cache::KeyLock kept;
  {
    cache::KeyLock first = store().lock(key);
    kept = std::move(first);
  }
  CHECK(store().lock(key_of(sample_binary(64))));
  store().put(binary);
  CHECK(holds(binary));
  CHECK_FALSE(is_free());
  kept = {};
  CHECK(is_free());
}

TEST_CASE_METHOD(LockFixture, "a killed holder frees its key at once") {
  Forked holder([&] { return hold_for_good(); });
  ready.await();
  CHECK_FALSE(is_free());
  holder.send(SIGKILL);
  CHECK(compiles_among_processes(4) == 1);
  CHECK(files_under(root / "work").empty());
}

TEST_CASE_METHOD(LockFixture,
                 "one waiter takes over from a stopped holder, and the others wait for that one") {
  Forked holder([&] { return hold_for_good(); });
  ready.await();
  holder.send(SIGSTOP);
  options.lock_timeout = std::chrono::seconds(1);
  CHECK(compiles_among_processes(6) == 1);
  CHECK(files_under(root / "work").empty());
}

TEST_CASE_METHOD(LockFixture, "a holder that was taken over does not free its heir's lock") {
  options.lock_timeout = {};
  cache::KeyLock slow = store().lock(key);
  const cache::KeyLock heir = store().lock(key);
  CHECK_FALSE(slow.still_held());
  slow = {};
  CHECK(heir.still_held());
  CHECK_FALSE(is_free());
}

TEST_CASE_METHOD(LockFixture, "waiting ends even where the takeover is stuck too") {
  const cache::KeyLock holder = store().lock(key);
  const auto heir =
      cache::HeldFile::try_lock(cache::work_folder(cache::make_root(dir, false)), key.hex() + "-heir");
  options.lock_timeout = std::chrono::milliseconds(5);
  CHECK_FALSE(store().lock(key));
}

TEST_CASE_METHOD(LockFixture, "a forked child does not release its parent's lock") {
  cache::KeyLock lock = store().lock(key);
  Forked child([&] {
    lock = {};
    return store().lock(key_of(sample_binary(64))) ? "has locks of its own" : "";
  });
  CHECK(child.result() == "has locks of its own");
  CHECK(lock.still_held());
  CHECK_FALSE(is_free());
}

TEST_CASE_METHOD(LockFixture, "a forked child does not keep its killed parent's lock alive") {
  const Baton finish;
  Forked parent([&] {
    const cache::KeyLock lock = store().lock(key);
    return Forked([&] { return ready.pass(), finish.await(), ready.pass(), ""; }).result();
  });
  ready.await();
  CHECK_FALSE(is_free());
  parent.send(SIGKILL);
  CHECK(parent.result() == "signal 9");
  CHECK(is_free());
  finish.pass();
  ready.await();  // the child was alive all along
}

TEST_CASE_METHOD(LockFixture,
                 "the next process clears away what a killed one left, and nothing that is in use") {
  Forked killed([&] {
    const auto draft = cache::draft_of(cache::make_root(dir, false), "half an entry");
    return hold_for_good();
  });
  ready.await();
  store().put(sample_binary(64));
  CHECK(files_under(root / "work").size() == 2);
  killed.send(SIGKILL);
  killed.result();
  store().put(sample_binary(96));
  CHECK(files_under(root / "work").empty());
}

}  // namespace oncejit::test
