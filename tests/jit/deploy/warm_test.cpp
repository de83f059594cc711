#include <sys/resource.h>

#include <latch>

#include "jit/deploy/deploy_fixture.hpp"

namespace oncejit::test {
namespace {

TEST_CASE_METHOD(DeployFixture, "warming compiles each specialization once for each target, with no GPU",
                 "[warm]") {
  Manifest manifest = manifest_of(R"({"n": [1, 2]}, {"n": 2, "base": [7000, 8000]})");
  manifest.targets = {Target("sm_80"), hopper, hopper};
  std::atomic<int> inside = 0;
  std::vector<std::size_t> seen;
  const auto progress = [&](const WarmItem&, std::size_t done, std::size_t total) {
    const bool alone = ++inside == 1;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    seen.push_back(alone && total == 6 ? done : 0);
    --inside;
  };
  Engine engine(options());
  const WarmReport report = engine.warm(manifest, {.jobs = 4, .progress = progress});
  CHECK(seen == std::vector<std::size_t>{1, 2, 3, 4, 5, 6});
  CHECK(report.count(Outcome::compiled) == 6);
  CHECK(engine.counters().compiles == 6);
  CHECK(report.not_stored == 0);
  CHECK(report.items.back().label() == "mark<n=2 base=8000> for sm_90");
  for (const auto& item : report.items) {
    const Request stored = Cache(options()).read(item.key).record.request;
    CHECK(std::tie(stored.parameters, stored.target) == std::tie(item.settings, item.target));
  }
  CHECK(Engine(options()).warm(manifest, {.targets = {hopper}}).count(Outcome::disk) == 3);
}

TEST_CASE_METHOD(DeployFixture, "warming runs as many compiles at once as it has jobs", "[warm]") {
  Options meeting = options();
  std::latch all_started(3);
  meeting.on_event = [&](const Event& event) {
    if (event.kind == Event::Kind::compile_started) all_started.arrive_and_wait();
  };
  const WarmReport report = Engine(meeting).warm(manifest_of(R"({"n": [1, 2, 3]})"), {{hopper}, 3});
  CHECK(report.count(Outcome::compiled) == 3);
}

TEST_CASE_METHOD(DeployFixture, "with no target named, warming is for the engine's devices", "[warm]") {
  Engine engine(options(64));
  CHECK(engine.warm(std::array{marked(engine, 1)}).items.at(0).target == "emu64");
  if (has_gpu()) return;
  CHECK_THROWS_WITH(Engine(options(gpu)).warm(Manifest()), ContainsSubstring("no target is named"));
}

TEST_CASE_METHOD(DeployFixture, "one failure does not stop the rest of a warm-up", "[warm]") {
  Manifest manifest = manifest_of(R"({"n": 99}, {"n": 1})");
  manifest.templates.insert(
      manifest.templates.begin(),
      {{.kind = Manifest::Entry::Kind::file, .file = path() / "gone.cu", .specializations = {{}}},
       {.kind = Manifest::Entry::Kind::source,
        .name = "broken",
        .source = std::string(mark_source) + "#error unfinished\n",
        .specializations = {{{"n", "1"}}}}});
  const WarmReport report = Engine(options()).warm(manifest, {.targets = {hopper}, .jobs = 1});
  REQUIRE(report.items.size() == 4);
  REQUIRE(report.failures() == 3);
  CHECK_THAT(report.items[0].failure->what(), ContainsSubstring("gone.cu"));
  CHECK(report.items[1].failure->code() == Errc::compile_failed);
  CHECK_THAT(report.items[2].failure->what(), ContainsSubstring("n is 99"));
  CHECK(report.count(Outcome::compiled) == 1);
}

TEST_CASE_METHOD(DeployFixture, "a warm-up says when its binaries did not reach the disk", "[warm]") {
  write("cache", "a file is in the way");
  CHECK(Engine(options()).warm(manifest_of(R"({"n": 1})"), {.targets = {hopper}}).not_stored == 1);
}

TEST_CASE_METHOD(DeployFixture, "a progress callback that throws ends the warm-up", "[warm]") {
  Engine engine(options());
  const WarmOptions interrupted{{hopper}, 1, [](auto&&...) { throw std::runtime_error("interrupted"); }};
  CHECK_THROWS_WITH(engine.warm(manifest_of("{}"), interrupted), "interrupted");
  CHECK(engine.counters().compiles == 1);
}

TEST_CASE_METHOD(DeployFixture, "a background warm-up returns at once, and can be cancelled", "[warm]") {
  CompileGate gate;
  Engine engine(gate.applied_to(options()));
  const Warming warming = engine.warm_in_background(manifest_of(R"({"n": [1, 2, 3]})"), {{hopper}, 1});
  gate.reached.await();
  CHECK_FALSE(warming.done());
  CHECK_THAT(Forked([&] { return std::to_string(warming.wait().failures()); }).result(),
             ContainsSubstring("belongs to the process that forked"));

  const bool cancel = GENERATE(false, true);
  if (cancel) warming.cancel();
  gate.release.pass();
  CHECK(warming.wait().failures() == (cancel ? 2 : 0));
  CHECK(warming.done());
  CHECK(engine.counters().compiles == (cancel ? 1 : 3));
}

TEST_CASE_METHOD(DeployFixture, "destroying the engine ends its background warm-up", "[warm]") {
  std::optional<Engine> engine(options());
  const Warming warming = engine->warm_in_background(manifest_of("{}"), {{Target("sm_80"), hopper}, 1});
  engine.reset();
  REQUIRE(warming.done());
  const WarmReport report = warming.wait();
  CHECK(report.count(Outcome::compiled) + report.failures() == 64);
  REQUIRE(report.items.back().failure);
  CHECK_THAT(report.items.back().failure->what(), ContainsSubstring("cancelled"));
}

void poll_until_ready(const Kernel& kernel) {
  while (!kernel.try_prepare()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

TEST_CASE_METHOD(DeployFixture, "asking without blocking never waits, and many polls make one compile",
                 "[warm]") {
  CompileGate gate;
  Engine engine(gate.applied_to(options()));
  const Kernel kernel = marked(engine, 5);
  std::atomic<int> ready = 0;
  on_threads(8, [&](int) {
    for (int poll = 0; poll < 100; ++poll) ready += kernel.try_prepare() ? 1 : 0;
  });
  CHECK(ready == 0);
  gate.release.pass();
  poll_until_ready(kernel);
  CHECK(mark_of(engine, kernel) == 7005);
  CHECK(engine.counters().compiles == 1);
  CHECK(engine.manifest().templates.size() == 1);
}

TEST_CASE_METHOD(DeployFixture,
                 "where no thread can be started, asking gets the kernel and a warm-up says so", "[warm]") {
  Engine engine(options());
  const Kernel kernel = marked(engine, 5);
  kernel.compile(Target("emu32"));
  const ReadOnlyTree readable(path());
  Forked limited([&] {
    become_user(65534, 65534);
    const rlimit none{};
    if (::setrlimit(RLIMIT_NPROC, &none) != 0) return base::system_message();
    Engine restarted(options());
    poll_until_ready(marked(restarted, 5));
    return std::string(
        restarted.warm_in_background(std::array{kernel}).wait().items.at(0).failure.value().what());
  });
  CHECK_THAT(limited.result(), ContainsSubstring("got no thread"));
}

TEST_CASE_METHOD(DeployFixture, "asking without blocking throws the compile's failure", "[warm]") {
  Engine engine(options());
  const Kernel kernel =
      engine.load_source("broken", std::string(mark_source) + "#error unfinished\n").specialize({{"n", 1}});
  for (int attempt = 0; attempt < 3; ++attempt)
    CHECK_THROWS_WITH(poll_until_ready(kernel), ContainsSubstring("unfinished"));
  CHECK(engine.counters().compile_failures == 1);
}

}  // namespace
}  // namespace oncejit::test
