#include <csignal>

#include "cache/remote_store.hpp"
#include "jit/deploy/deploy_fixture.hpp"
#include "support/remote_fixture.hpp"

namespace oncejit::test {
namespace {

using namespace std::chrono_literals;

struct FleetFixture : DeployFixture {
  RedisServer server = start_redis();

  /// Each machine has a cache folder of its own.
  [[nodiscard]] Options machine(int number) const {
    Options made = with_remote(server.url(), options(gpu));
    made.cache_dir = path() / std::to_string(number);
    return made;
  }
};

Fetched fetch(Engine& engine, int n = 1) { return marked(engine, n).compile(hopper); }

Outcome outcome_on(const Options& options, int n = 1) {
  Engine engine(options);
  return fetch(engine, n).outcome;
}

}  // namespace

TEST_CASE_METHOD(FleetFixture, "32 machines that start together compile each key once", "[remote]") {
  constexpr int machines = 32;
  constexpr int keys = 3;
  const Baton start;
  std::deque<Forked> fleet;
  for (int number = 0; number < machines; ++number) {
    fleet.emplace_back([&] {
      Engine engine(machine(number));
      start.await();
      for (int i = 0; i < keys; ++i) fetch(engine, 1 + ((number + i) % keys));
      const Counters counters = engine.counters();
      return base::format("{} {}", counters.compiles, counters.compiles + counters.remote_hits);
    });
  }
  for (int number = 0; number < machines; ++number) start.pass();
  int compiles = 0;
  for (Forked& each : fleet) {
    const std::string result = each.result();
    REQUIRE(result.substr(1) == " 3");
    compiles += std::stoi(result);
  }
  CHECK(compiles == keys);
  CHECK(server.ask({"DBSIZE"}) == std::to_string(2 * keys));  // no lease is left
}

TEST_CASE_METHOD(FleetFixture, "a remote hit is counted, told of and kept on disk", "[remote]") {
  Engine first(machine(1));
  const Binary compiled = *fetch(first).binary;
  Engine second(machine(2));
  const Fetched fetched = fetch(second);
  CHECK(fetched.outcome == Outcome::remote);
  CHECK(*fetched.binary == compiled);
  const Counters counters = second.counters();
  CHECK(std::tie(counters.remote_hits, counters.disk_hits, counters.compiles, counters.remote_errors) ==
        std::tuple(1, 0, 0, 0));
  CHECK(counters.remote_ns > 0);
  CHECK(events(Event::Kind::remote_hit).size() == 1);
  CHECK(log_lines().empty());
  server.kill();
  CHECK(outcome_on(machine(2)) == Outcome::disk);
}

TEST_CASE_METHOD(FleetFixture, "a forged remote entry is compiled again and replaced", "[remote]") {
  Engine first(machine(1));
  const std::string name = name_on_server("entry", key_of(*fetch(first).binary));
  server.ask({"APPEND", name, "!"});
  Engine second(machine(2));
  CHECK(fetch(second).binary->record.why.reason == Reason::damaged);
  CHECK(second.counters().damaged_entries == 1);
  CHECK(outcome_on(machine(3)) == Outcome::remote);
  CHECK_THAT(base::join(log_lines(LogLevel::debug), "\n"),
             ContainsSubstring("signature is wrong") && !ContainsSubstring(fleet_secret));
}

TEST_CASE_METHOD(FleetFixture, "a killed holder's lease runs out", "[remote]") {
  CompileGate gate;
  Forked holder([&] {
    Options options = gate.applied_to(machine(1));
    options.lock_timeout = 300ms;  // and so its lease
    return std::string(name_of(outcome_on(options)));
  });
  gate.reached.await();
  holder.send(SIGKILL);
  CHECK(holder.result() == "signal 9");
  CHECK(outcome_on(machine(2)) == Outcome::compiled);
  CHECK(outcome_on(machine(3)) == Outcome::remote);
}

TEST_CASE_METHOD(FleetFixture, "killing the server fails neither the holder nor a waiter", "[remote]") {
  CompileGate gate;
  const auto run = [](const Options& options) {
    Engine engine(options);
    const Outcome outcome = fetch(engine).outcome;
    fetch(engine, 2);
    return base::format("{}, {} error", name_of(outcome), engine.counters().remote_errors);
  };
  Forked holder([&] { return run(gate.applied_to(machine(1))); });
  gate.reached.await();
  Forked waiter([&] { return run(machine(2)); });
  while (server.ask({"INFO", "commandstats"}).find("cmdstat_set:calls=1,") != std::string::npos)
    std::this_thread::sleep_for(1ms);
  server.kill();
  CHECK(waiter.result() == "compiled, 1 error");
  gate.release.pass();
  CHECK(holder.result() == "compiled, 1 error");
}

// The process's exit ends background work in the same way.
TEST_CASE_METHOD(FleetFixture, "an engine's end does not wait for another's compile", "[remote]") {
  Options options = machine(1);
  options.lock_timeout = 1min;
  const Key key = [&] {
    Engine earlier(Sandbox::options(gpu));
    return key_of(*fetch(earlier).binary);
  }();
  CompileGate gate;
  std::optional<Engine> engine(std::in_place, gate.applied_to(options));
  const Kernel wanted = marked(*engine, 1);
  const Kernel first = marked(*engine, 2);
  gate.release.pass();
  first.compile(hopper);
  gate.reached.await();

  cache::RemoteStore other_machine(machine(2));
  std::shared_ptr<cache::Lease> lease;
  cache::KeyLock lock;
  std::jthread other_thread;
  SECTION("on another machine") {
    lease = other_machine.lease(key, [] { return false; });
  }
  SECTION("in another process") { lock = cache::DiskStore({.dir = *options.cache_dir}).lock(key); }
  SECTION("on another thread") {
    gate.used = false;
    other_thread = std::jthread([&] { wanted.compile(hopper); });
    gate.reached.await();
  }

  // A job that has not started is dropped, so the request is made from within one that has.
  const Baton asking;
  const auto ask = [&](const WarmItem&, std::size_t, std::size_t) {
    asking.pass();
    wanted.compile(hopper);
  };
  const Warming warming = engine->warm_in_background(std::array{first}, {{hopper}, 1, ask});
  asking.await();
  engine.reset();
  gate.release.pass();
  CHECK_THROWS_WITH(warming.wait(), ContainsSubstring("background work was cancelled"));
}

TEST_CASE_METHOD(FleetFixture, "warming feeds frozen replicas that have no compiler", "[remote]") {
  const Manifest manifest = manifest_of(R"({"n": [1, 2]})");
  Options offline = machine(1);
  offline.remote = "";
  CHECK(outcome_on(offline) == Outcome::compiled);
  CHECK(Engine(machine(1)).warm(manifest, {{hopper}}).count(Outcome::disk) == 1);

  Options replica = machine(2);
  replica.remote_read_only = true;
  replica.nvrtc = path() / "no such library";
  Engine engine(replica);
  engine.freeze(manifest, {hopper});
  CHECK(engine.counters().remote_hits == 2);
  CHECK_THROWS_WITH(fetch(engine, 3), ContainsSubstring("frozen") && !ContainsSubstring("only bundles"));
  server.kill();
  CHECK(engine.load(path() / "mark.cu").specialize({{"n", 2}}).compile(hopper).outcome == Outcome::memory);
  CHECK(outcome_on(replica) == Outcome::disk);
}

TEST_CASE_METHOD(DeployFixture, "read-only folders serve under the writable one and are left as they are") {
  const auto folder = [&](const char* name) {
    Options made = options(gpu);
    made.cache_dir = path() / name;
    return made;
  };
  CHECK(outcome_on(folder("image")) == Outcome::compiled);
  CHECK(outcome_on(folder("build"), 2) == Outcome::compiled);
  Cache(folder("build")).pack(path() / "bundle");
  Cache(folder("share")).unpack(path() / "bundle");
  const auto state_of = [&](const char* name) {
    std::map<std::filesystem::path, std::filesystem::file_time_type> times;
    for (const auto& file : files_under(path() / name)) times[file] = last_write_time(file);
    return times;
  };
  const auto before = std::pair(state_of("image"), state_of("share"));

  Options layered = folder("own");
  layered.read_only_caches = {path() / "absent", path() / "image", path() / "share"};
  CHECK(outcome_on(layered, 1) == Outcome::disk);
  CHECK(outcome_on(layered, 2) == Outcome::disk);
  Engine engine(layered);
  CHECK(fetch(engine, 3).binary->record.why.reason == Reason::parameter);
  CHECK(Cache(layered).list().size() == 1);
  CHECK(Cache(layered).pack(path() / "bundle").keys.size() == 3);
  Cache(layered).clear();
  CHECK((std::pair(state_of("image"), state_of("share")) == before));
  CHECK(log_lines().empty());

  SECTION("a frozen engine holds their bundles") {
    engine.freeze();
    remove_all(path() / "share");
    CHECK(fetch(engine, 2).outcome == Outcome::disk);
  }
  SECTION("one that others can write is passed over") {
    permissions(path() / "image", std::filesystem::perms::all);
    CHECK(outcome_on(layered, 2) == Outcome::disk);
    CHECK_THAT(log_lines().at(0), ContainsSubstring("a read-only cache is passed over"));
    CHECK(outcome_on(layered, 1) == Outcome::compiled);
  }
  SECTION("a damaged entry gives way to a later folder's") {
    copy(path() / "image", path() / "spare", std::filesystem::copy_options::recursive);
    base::write_file(files_under(path() / "image/oncejit-v1/entries").at(0), "junk");
    layered.read_only_caches->push_back(path() / "spare");
    layered.cache_shared = true;  // whatever the umask made of the copy
    CHECK(outcome_on(layered, 1) == Outcome::disk);
    CHECK_THAT(events(Event::Kind::damaged_entry).at(0).message, ContainsSubstring("image"));
  }
}

}  // namespace oncejit::test
