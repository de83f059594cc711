// The engine on a cache folder that threads, processes and accidents share. Every compile is a real one.
#include <sys/resource.h>

#include <csignal>

#include "jit/deploy/deploy_fixture.hpp"

namespace oncejit::test {
namespace {

namespace fs = std::filesystem;

struct StoresFixture : DeployFixture {
  /// As a new process would get it.
  [[nodiscard]] Fetched fetch_anew(int n) const {
    Engine engine(options());
    return marked(engine, n).compile(hopper);
  }
  [[nodiscard]] fs::path entry_file(const Fetched& fetched) const {
    const std::string name = fetched.binary->record.request.key().hex();
    return cache_dir() / "oncejit-v1/entries" / name.substr(0, 2) / name;
  }
  [[nodiscard]] Counters stored_totals() const { return total(Cache(options()).stats().counters); }
};

void set_file_size_limit(rlim_t bytes) {
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  ::setrlimit(RLIMIT_FSIZE, &limit);
}

std::string outcome_for(Engine& engine, int n) {
  return std::string(name_of(marked(engine, n).compile(hopper).outcome));
}

TEST_CASE_METHOD(StoresFixture, "many threads on one key compile once, while other keys and hits go on",
                 "[stores]") {
  CompileGate gate;
  gate.used = true;
  Engine engine(gate.applied_to(options()));
  const Kernel loaded = marked(engine, 1);
  loaded.prepare();
  gate.used = false;

  std::array<Fetched, 16> results;
  {
    const std::jthread crowd(
        [&] { on_threads(16, [&](int i) { results.at(i) = marked(engine, 2).compile(hopper); }); });
    gate.reached.await();
    CHECK(mark_of(engine, loaded) == 7001);
    CHECK(outcome_for(engine, 3) == "compiled");
    CHECK(engine.counters().compiles == 2);
    gate.release.pass();
  }
  CHECK(engine.counters().compiles == 3);
  CHECK(std::ranges::count(results, Outcome::compiled, &Fetched::outcome) == 1);
  CHECK(std::ranges::count(results, results[0].binary, &Fetched::binary) == 16);
}

TEST_CASE_METHOD(StoresFixture, "8 processes started together on an empty cache compile once", "[stores]") {
  const Baton start;
  std::deque<Forked> processes;
  for (int i = 0; i < 8; ++i) {
    processes.emplace_back([&] {
      Engine engine(options());
      start.await();
      return outcome_for(engine, 1);
    });
  }
  for (int i = 0; i < 8; ++i) start.pass();
  std::map<std::string, int> outcomes;
  for (auto& process : processes) ++outcomes[process.result()];
  CHECK(outcomes == std::map<std::string, int>{{"compiled", 1}, {"disk", 7}});
  CHECK(stored_totals().compiles == 1);
  CHECK(stored_totals().disk_hits == 7);
}

TEST_CASE_METHOD(StoresFixture,
                 "a waiter takes over from a compiling process that is killed or stopped for good",
                 "[stores]") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  CompileGate gate;
  const Forked holder([&] {
    Engine engine(gate.applied_to(options()));
    return outcome_for(engine, 1);
  });
  gate.reached.await();

  // A dead holder's lock is free at once, so no timeout may be needed for that.
  Options waiting = options();
  waiting.lock_timeout = std::chrono::milliseconds(signal == SIGSTOP ? 100 : 3'600'000);
  Forked waiter([&] {
    Engine engine(waiting);
    return outcome_for(engine, 1);
  });
  CHECK(fetch_anew(2).outcome == Outcome::compiled);
  holder.send(signal);
  CHECK(waiter.result() == "compiled");
  CHECK(fetch_anew(1).outcome == Outcome::disk);
  CHECK(fs::is_empty(cache_dir() / "oncejit-v1/work"));
}

TEST_CASE_METHOD(StoresFixture,
                 "a failed compile reaches every waiter, stores nothing and is not tried again", "[stores]") {
  Engine engine(options());
  const auto file = write("broken.cu", std::string(mark_source) + "int x = undeclared;\n");
  const Kernel kernel = engine.load(file).specialize({{"n", 1}});
  std::array<std::string, 24> messages;
  on_threads(8, [&](int thread) {
    for (int retry = 0; retry < 3; ++retry) {
      try {
        kernel.compile(hopper);
      } catch (const Error& error) {
        messages.at((thread * 3) + retry) = error.what();
      }
    }
  });
  CHECK_THAT(messages[0],
             ContainsSubstring(file.native() + "(6)") || ContainsSubstring(file.native() + ":6"));
  CHECK(std::ranges::count(messages, messages[0]) == 24);
  CHECK(engine.counters().compile_failures == 1);
  CHECK(Cache(options()).list().empty());
}

TEST_CASE_METHOD(StoresFixture,
                 "a damaged entry is not loaded: it is counted, replaced and the stated reason", "[stores]") {
  const Fetched sound = fetch_anew(1);
  std::string bytes = contents_of(entry_file(sound));
  SECTION("empty") { bytes.clear(); }
  SECTION("cut short") { bytes.pop_back(); }
  SECTION("a flipped bit in the code") { bytes.at(bytes.find(sound.binary->code) + 500) ^= 1; }
  SECTION("a flipped bit in the record") { bytes.at(20) ^= 1; }
  SECTION("another key's entry") { bytes = contents_of(entry_file(fetch_anew(2))); }
  base::write_file(entry_file(sound), bytes);

  Engine engine(options());
  const Fetched mended = marked(engine, 1).compile(hopper);
  CHECK(mended.outcome == Outcome::compiled);
  CHECK((mended.binary->code == sound.binary->code));
  CHECK(mended.binary->record.why.reason == Reason::damaged);
  CHECK(engine.counters().damaged_entries == 1);
  CHECK(engine.counters().compiles_for(Reason::damaged) == 1);
  CHECK(log_lines().size() == 1);
  CHECK(fetch_anew(1).outcome == Outcome::disk);
}

TEST_CASE_METHOD(StoresFixture, "launches work, with one warning, where the folder cannot be used",
                 "[stores]") {
  const std::string state = GENERATE("read-only", "full", "cannot be made", "no home", "writable by others");
  CAPTURE(state);
  Options broken = options();
  if (state == "cannot be made") write("cache", "a file is in the way");
  if (state == "no home") broken.cache_dir.reset();
  if (state == "read-only") fs::create_directory(cache_dir());
  if (state == "writable by others") {
    Engine stranger(options());
    marked(stranger, 1).prepare();
    fs::permissions(cache_dir(), fs::perms::all);
  }
  std::optional<ReadOnlyTree> read_only;
  if (state == "read-only") read_only.emplace(path());

  Forked process([&] {
    for (const char* name : {"HOME", "XDG_CACHE_HOME", "ONCEJIT_CACHE_DIR"}) ::unsetenv(name);
    if (read_only) become_user(65534, 65534);
    // No file can grow while the entry is stored. The compiler and the loader have room, as on another disk.
    broken.on_event = [&](const Event& event) {
      if (state == "full" && event.kind == Event::Kind::compiled) set_file_size_limit(0);
    };
    Engine engine(broken);
    int marks = 0;
    for (const int n : {1, 2}) {
      marked(engine, n).compile(Target("emu32"));
      set_file_size_limit(RLIM_INFINITY);
      marks += mark_of(engine, marked(engine, n));
    }
    return base::format("{}, {} compiles, {} warning", marks, engine.counters().compiles, log_lines().size());
  });
  CHECK(process.result() == "14003, 2 compiles, 1 warning");
}

TEST_CASE_METHOD(StoresFixture, "a folder that is missing, or deleted in mid-compile, is made again",
                 "[stores]") {
  Options deleting = options();
  deleting.on_event = [&](const Event&) { fs::remove_all(cache_dir()); };
  Engine engine(deleting);
  for (const int n : {1, 2}) CHECK(mark_of(engine, marked(engine, n)) == 7000 + n);
  CHECK(Cache(options()).list().size() == 1);
  CHECK(log_lines().empty());
}

TEST_CASE_METHOD(StoresFixture, "eviction and pruning beside readers and writers fail nobody", "[stores]") {
  Options small = options();
  small.cache_max_size = fs::file_size(entry_file(fetch_anew(1))) * 7 / 2;
  std::deque<Forked> workers;
  for (int worker = 0; worker < 3; ++worker) {
    workers.emplace_back([&] {
      std::string wrong;
      for (int step = 0; step < 12; ++step) {
        Engine engine(small);
        const int n = 1 + ((step * (worker + 1)) % 7);
        if (marked(engine, n).compile(hopper).binary->listing.find(std::to_string(7000 + n)) ==
            std::string::npos)
          wrong += "a wrong binary; ";
      }
      return wrong + base::join(log_lines(), "; ");
    });
  }
  {
    std::atomic<int> failures = 0;
    std::jthread pruner([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        try {
          Cache(small).prune({.max_size = *small.cache_max_size * 2 / 3});
        } catch (const Error&) {
          ++failures;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      }
    });
    for (auto& worker : workers) CHECK(worker.result().empty());
    pruner = {};
    CHECK(failures == 0);
  }
  CHECK(stored_totals().compiles_for(Reason::evicted) > 0);
  CHECK(Cache(small).stats().compiled.bytes <= *small.cache_max_size);
  CHECK(fs::is_empty(cache_dir() / "oncejit-v1/work"));
}

TEST_CASE_METHOD(StoresFixture,
                 "a forked child keeps its kernels, and does not save its parent's counts again",
                 "[stores]") {
  std::optional<Engine> engine(options());
  const Kernel kernel = marked(*engine, 1);
  for (int i = 0; i < 5; ++i) mark_of(*engine, kernel);
  Forked child([&] {
    const int marks = mark_of(*engine, kernel) + mark_of(*engine, marked(*engine, 2));
    engine.reset();
    return std::to_string(marks);
  });
  CHECK(child.result() == "14003");
  engine.reset();
  CHECK(stored_totals().launches == 7);
  CHECK(stored_totals().compiles == 2);
}

TEST_CASE_METHOD(StoresFixture, "a child forked while another thread has the key gets that thread's binary",
                 "[stores]") {
  CompileGate gate;
  Engine engine(gate.applied_to(options()));
  const std::jthread compiling([&] { marked(engine, 1).compile(hopper); });
  gate.reached.await();
  Forked child([&] { return outcome_for(engine, 1); });
  gate.release.pass();
  CHECK(child.result() == "disk");
}

TEST_CASE_METHOD(StoresFixture, "a child forked while another thread is inside the compiler can compile",
                 "[stores]") {
  Engine engine(options());
  const std::jthread compiling([&](const std::stop_token& stop) {
    for (int n = 1; n <= 24 && !stop.stop_requested(); ++n) marked(engine, n).compile(hopper);
  });
  for (int n = 25; n <= 29; ++n) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    CHECK(Forked([&] { return outcome_for(engine, n); }).result() == "compiled");
  }
}

TEST_CASE_METHOD(StoresFixture, "a process that ends during a background compile ends cleanly", "[stores]") {
  const std::string how = GENERATE("return", "main", "thread", "progress");
  CAPTURE(how);
  const auto finished = run_deployed({"exit", write("mark.cu", mark_source), how}, {});
  CHECK(finished.status == 0);
  CHECK(finished.errors.empty());
  const Verification verified = Cache(options()).verify();
  CHECK(verified.damaged.empty());
  CHECK(verified.sound == stored_totals().compiles);
  CHECK(stored_totals().compile_failures == 0);
  CHECK(fs::is_empty(cache_dir() / "oncejit-v1/work"));
}

TEST_CASE_METHOD(StoresFixture, "a compile from an exit handler is an error and not a crash", "[stores]") {
  const auto finished = run_deployed({"late", write("mark.cu", mark_source)}, {});
  CHECK(finished.status == 0);
  CHECK_THAT(finished.output, ContainsSubstring("cannot compile while the process exits"));
}

}  // namespace
}  // namespace oncejit::test
