// What becomes of stored results. tests/tune/ has how they are measured.
#include "cache/tunings.hpp"
#include "jit/deploy/deploy_fixture.hpp"
#include "support/remote_fixture.hpp"
#include "support/rerun.hpp"
#include "support/sample_tuning.hpp"
#include "support/scoped_variable.hpp"

namespace oncejit::test {
namespace {

struct WinnersFixture : DeployFixture {
  Engine maker{options()};
  DeviceInfo here = maker.device();

  Tuning result(int n, int base, const std::string& device, const std::string& target, int created = 1000) {
    return sample_tuning(maker.load_source("mark", mark_source).specialize({{"n", n}, {"base", base}}),
                         device, target, created);
  }
  Tuning result_here(int n, int base, int created = 1000) {
    return result(n, base, here.name, here.target.name(), created);
  }
  void store(const Tuning& tuning) const { cache::DiskStore({.dir = cache_dir()}).put({tuning}); }

  [[nodiscard]] Options elsewhere(const char* folder) const {
    Options made = options();
    made.cache_dir = path() / folder;
    return made;
  }
};

std::int64_t base_in(Engine& engine, int n = 1) { return marked(engine, n).integer("base"); }
std::int64_t base_with(const Options& options, int n = 1) {
  Engine engine(options);
  return base_in(engine, n);
}

}  // namespace

TEST_CASE_METHOD(WinnersFixture, "a winner serves only its specialization, model and text", "[tuning]") {
  store(result_here(1, 8000));
  store(result(2, 8000, "another model", here.target.name()));
  Engine engine(options());
  CHECK(base_in(engine, 1) == 8000);
  CHECK(base_in(engine, 2) == 7000);
  CHECK(base_in(engine, 3) == 7000);
  CHECK(base_with(options(64)) == 7000);
  CHECK(engine.load_source("mark", mark_source).specialize({{"n", 1}, {"base", 7000}}).integer("base") ==
        7000);

  const Template edited = engine.load_source("mark", std::string(mark_source) + "// edited\n");
  CHECK(edited.specialize({{"n", 1}}).integer("base") == 7000);
  CHECK_FALSE(edited.matches(result_here(1, 8000)));
  CHECK(engine.load_source("mark", mark_source, {.compiler_options = {"-DX"}})
            .specialize({{"n", 1}})
            .integer("base") == 7000);

  Options untuned = options();
  untuned.tuned = false;
  CHECK(base_with(untuned) == 7000);
  Options layered = elsewhere("own");
  layered.read_only_caches = {{cache_dir()}};
  CHECK(base_with(layered) == 8000);
}

TEST_CASE_METHOD(WinnersFixture, "a running engine keeps its variants, and a new one takes the latest",
                 "[tuning]") {
  Engine running(options());
  CHECK(base_in(running, 1) == 7000);
  store(result_here(1, 8000));
  store(result_here(2, 8000));
  CHECK(base_in(running, 1) == 7000);
  CHECK(base_in(running, 2) == 7000);

  store(result_here(1, 7000, 999));
  CHECK(base_with(options()) == 8000);
  store(result_here(1, 7000, 1001));
  CHECK(base_with(options()) == 7000);
  CHECK(Cache(options()).tunings().size() == 2);
}

TEST_CASE_METHOD(WinnersFixture, "a manifest from before the tuning warms, packs and freezes the winner",
                 "[tuning]") {
  const Manifest manifest = [&] {
    Engine staging(options());
    marked(staging, 1).prepare();
    return staging.manifest();
  }();
  store(result_here(1, 8000));
  store(result(1, 8000, "a GPU", "sm_90"));
  const Key untuned = Cache(options()).list().at(0).key;
  CHECK_THROWS_WITH(Cache(options()).pack(path() / "bundle"),
                    ContainsSubstring("mark<n=1 base=8000>, which won"));

  Engine builder(options());
  CHECK(builder.warm(manifest).count(Outcome::compiled) == 1);
  CHECK(builder.counters().compiles == 1);
  const Packed packed = Cache(options()).pack(path() / "bundle", std::vector{untuned});
  CHECK(std::pair(packed.keys.size(), packed.tunings) == std::pair<std::size_t, std::size_t>(2, 1));

  CHECK(Cache(elsewhere("image")).unpack(path() / "bundle").tunings == 1);
  Engine production(elsewhere("image"));
  GENERATE(true, false) ? production.freeze(manifest) : production.freeze();
  remove_all(path() / "image");
  CHECK(mark_of(production, marked(production, 1)) == 8001);
  CHECK(production.counters().compiles == 0);
  CHECK(production.manifest().templates.at(0).specializations ==
        std::vector<Settings>{{{"n", "1"}}, {{"n", "1"}, {"base", "8000"}}});
}

TEST_CASE_METHOD(WinnersFixture, "a winner that is warmed for another target brings the default",
                 "[tuning]") {
  store(result_here(1, 8000));
  Engine builder(options());
  CHECK(builder.warm(std::array{marked(builder, 1)}, {{hopper}}).count(Outcome::compiled) == 2);
  CHECK_NOTHROW(Engine(options(64)).freeze(manifest_of(R"({"n": 1})"), {hopper}));
}

TEST_CASE_METHOD(WinnersFixture, "a frozen engine runs the default where it lacks the winner", "[tuning]") {
  const Manifest manifest = manifest_of(R"({"n": 1})");
  Engine(options()).warm(manifest);
  store(result_here(1, 8000));
  Engine engine(options());
  engine.freeze(manifest);
  CHECK(mark_of(engine, marked(engine, 1)) == 7001);
  CHECK_THAT(log_lines().at(0), ContainsSubstring("mark<n=1 base=8000> won the tuning, but"));
}

TEST_CASE_METHOD(WinnersFixture, "an engine with no compiler runs the default where it lacks the winner",
                 "[tuning]") {
  const Manifest manifest = manifest_of(R"({"n": 1})");
  maker.warm(manifest);
  Cache(options()).pack(path() / "bundle");
  Cache(options()).unpack(path() / "bundle");
  store(result_here(1, 8000));

  const ScopedVariable no_compiler("ONCEJIT_CXX", "/no/such/compiler");
  Engine engine(options());
  CHECK(engine.warm(manifest).failures() == 0);
  CHECK(mark_of(engine, marked(engine, 1)) == 7001);
  CHECK_THAT(log_lines().at(0), ContainsSubstring("the engine has no compiler, so the default runs"));
}

TEST_CASE_METHOD(WinnersFixture, "a winner that does not compile gives way to the default, with one warning",
                 "[tuning]") {
  std::string source(mark_source);
  source.insert(source.find("*out = "), R"(static_assert(base == 7000, "too much for this compiler");)");
  const Kernel winner = maker.load_source("mark", source).specialize({{"n", 1}, {"base", 8000}});
  store(sample_tuning(winner, here.name, here.target.name()));

  Engine engine(options());
  const Template loaded = engine.load_source("mark", source);
  const auto untuned = loaded.specializations({{"n", "1"}});
  CHECK(engine.warm(untuned).failures() == 0);
  CHECK(mark_of(engine, loaded.specialize({{"n", 1}})) == 7001);
  REQUIRE(log_lines().size() == 1);
  CHECK_THAT(log_lines()[0], ContainsSubstring("mark<n=1 base=8000> won the tuning, but does not compile") &&
                                 ContainsSubstring("too much for this compiler"));
  CHECK_THROWS_WITH(loaded.specialize({{"n", 1}, {"base", 8000}}).prepare(), ContainsSubstring("too much"));
}

TEST_CASE_METHOD(WinnersFixture, "the first request for a winner is told where its binary came from",
                 "[tuning]") {
  store(result_here(1, 8000));
  for (const Outcome outcome : {Outcome::compiled, Outcome::disk}) {
    Engine engine(options());
    const Kernel winner = marked(engine, 1);
    CHECK(winner.compile(here.target).outcome == outcome);
    CHECK(engine.counters().memory_hits == 0);
    CHECK(winner.compile(here.target).outcome == Outcome::memory);
  }
}

TEST_CASE_METHOD(WinnersFixture, "a process that sees two GPU models takes the winner of neither",
                 "[tuning]") {
  if (rerun_in_new_process({{"LD_LIBRARY_PATH", build_dir() / "fake_cuda"}})) return;
  const auto devices = Engine(options(gpu)).devices();
  REQUIRE(devices.at(0).name != devices.at(1).name);
  for (const auto& device : devices) store(result(1, 8000, device.name, device.target.name()));
  CHECK(base_with(options(gpu)) == 7000);
}

TEST_CASE_METHOD(WinnersFixture, "results travel through the remote, signed", "[tuning][remote]") {
  auto server = start_redis();
  store(result_here(1, 8000));
  cache::DiskStore({.dir = path() / "second"}).put({result_here(2, 8000)});
  base_with(with_remote(server.url(), options()));
  base_with(with_remote(server.url(), elsewhere("second")));
  Engine third(with_remote(server.url(), elsewhere("third")));
  CHECK(base_in(third, 1) + base_in(third, 2) == 16000);
  CHECK(base_with(elsewhere("third")) == 8000);

  const Tuning forged = result_here(3, 8000);
  server.ask({"SET", name_on_server("tuned", cache::sheet_name(forged)),
              std::string(32, 'x') + cache::encode_sheet({forged})});
  CHECK(base_with(with_remote(server.url(), elsewhere("fourth")), 3) == 7000);
  CHECK_THAT(log_lines().at(0), ContainsSubstring("signature is wrong"));
}

TEST_CASE_METHOD(WinnersFixture, "damaged results are refused, reported and replaced", "[tuning]") {
  const Tuning good = result_here(1, 8000);
  const Hash name = cache::sheet_name(good);
  const std::string bytes = cache::encode_sheet({good});
  CHECK(cache::decode_sheet(bytes, name) == std::vector{good});
  CHECK_THROWS_WITH(cache::decode_sheet(bytes, Hash()), ContainsSubstring("another template"));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string flipped = bytes;
    flipped[at] ^= 1;
    CHECK_THROWS_AS(cache::decode_sheet(flipped, name), Error);
    CHECK_THROWS_AS(cache::decode_sheet(bytes.substr(0, at), name), Error);
  }
  Tuning senseless = good;
  senseless.winner = 2;
  CHECK_THROWS_WITH(cache::decode_sheet(cache::encode_sheet({senseless}), name), ContainsSubstring("winner"));

  Tuning outside = good;
  outside.candidates[1].values[0].second = "9000";
  store(outside);
  CHECK(base_with(options()) == 7000);
  base::write_file(cache_dir() / "oncejit-v1/tuned" / name.hex(), bytes.substr(1));
  CHECK(base_with(options()) == 7000);
  CHECK_THAT(log_lines().at(0), ContainsSubstring("oncejit verify"));
  CHECK(Cache(options()).verify().damaged.size() == 1);
  store(good);
  CHECK(base_with(options()) == 8000);
  Cache(options()).clear();
  CHECK(Cache(options()).tunings().empty());
}

}  // namespace oncejit::test
