// No test here reads real time: a launch advances a clock by what the test says that it costs.
#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/cache.hpp>
#include <oncejit/testing.hpp>

#include "base/library.hpp"
#include "fake_hip/required.hpp"
#include "support/rerun.hpp"
#include "support/sandbox.hpp"
#include "tune/ranking.hpp"
#include "tune/trial_memory.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Status = Candidate::Status;
using namespace std::chrono_literals;

/// Ranks candidates whose launch on each trial takes `costs[candidate][trial]`, with normal noise on top of a
/// clock that drifts and a disturbance now and then.
Tuning ranked(const std::vector<std::vector<double>>& costs, double noise, std::mt19937& random) {
  Tuning tuning{.trials = std::vector<std::string>(costs[0].size(), "a shape"),
                .candidates = std::vector<Candidate>(costs.size(), {.status = Status::timed})};
  std::vector<tune::Samples> samples(costs.size(), tune::Samples(costs[0].size()));
  std::normal_distribution<double> normal;
  for (std::size_t trial = 0; trial < costs[0].size(); ++trial) {
    for (int round = 0; round < 15; ++round) {
      for (std::size_t index = 0; index < costs.size(); ++index) {
        const double disturbance = noise > 0 && random() % 20 == 0 ? 3 : 1;
        samples[index][trial].push_back(costs[index][trial] * (1 + (0.05 * round)) * disturbance *
                                        std::exp(noise * normal(random)));
      }
    }
  }
  tune::rank(tuning, samples);
  return tuning;
}

// Step 3 leaves the last element out, and step 4 does not compile.
constexpr std::string_view double_source = R"(#pragma oncejit kernel twice
#pragma oncejit specialize step: 1 2 3 4 5 tunable
template <int step>
__global__ void twice(float* values, int count) {
  static_assert(step != 4, "too wide");
  const int first = blockIdx.x * step;
  for (int i = first; i < first + step && i < count - (step == 3); ++i) values[i] *= 2;
}
)";

void launch_twice(const Kernel& kernel, const Buffer& values) {
  const std::int64_t step = kernel.integer("step");
  const auto count = static_cast<int>(values.size());
  // Step 5 asks for more threads than a block has.
  kernel.launch({.grid = (count + step - 1) / step, .block = step == 5 ? 2048 : 1}, values, count);
}

}  // namespace

TEST_CASE("a winner beats the default by more than the noise, on the whole and at no shape's cost",
          "[tuning]") {
  std::mt19937 random(1);
  const Tuning clear = ranked({{100, 1000}, {90, 900}, {50, 1000}, {200, 2000}}, 0, random);
  CHECK(clear.winner == 2);
  CHECK(std::abs(clear.candidates[2].speedup - std::sqrt(2)) < 1e-9);
  CHECK(clear.candidates[2].times == std::vector{68ns, 1350ns});
  CHECK(ranked({{1000}, {995}}, 0, random).winner == 0);

  const Tuning lopsided = ranked({{100, 1000}, {20, 1100}, {95, 950}}, 0, random);
  CHECK(lopsided.winner == 2);
  CHECK(lopsided.candidates[1].problem == "10% slower on a shape");

  int by_chance = 0;
  int missed = 0;
  for (int run = 0; run < 200; ++run) {
    std::vector costs(9, std::vector{10.0, 100.0, 1000.0, 5000.0});
    by_chance += ranked(costs, 0.1, random).winner != 0 ? 1 : 0;
    for (double& cost : costs[5]) cost *= 0.95;
    missed += ranked(costs, 0.01, random).winner != 5 ? 1 : 0;
  }
  CHECK(by_chance <= 4);
  CHECK(missed == 0);
}

TEST_CASE("results agree within a few roundings, and integers exactly", "[tuning]") {
  const Engine engine({.cache_dir = "", .emulate = 32});
  const auto difference = [&](const auto& expected, const auto& found, std::optional<double> tolerance = {}) {
    tune::TrialMemory reference(engine);
    tune::TrialMemory candidate(engine);
    static_cast<Scratch&>(reference).upload(expected);
    static_cast<Scratch&>(candidate).upload(found);
    return candidate.difference_from(reference.read(), tolerance).value_or("none");
  };
  using Floats = std::vector<float>;
  CHECK(difference(Floats{1, 0, NAN, INFINITY}, Floats{1.00001F, 1e-6F, -NAN, INFINITY}) == "none");
  CHECK(difference(Floats{1, 2}, Floats{1, 2.5}) == "in buffer 1, element 1 is 2.5, and the default's is 2");
  CHECK(difference(Floats{1, 2}, Floats{1, 2.5}, 0.5) == "none");
  // Neither masks nor a large sum excuse the rest.
  CHECK(difference(Floats{-1e9, -1e9, -1e9, 42}, Floats{-1e9, -1e9, -1e9, 0}) != "none");
  CHECK(difference(Floats{1e9, 42}, Floats{1.00001e9F, 0}) != "none");
  Floats masked(1000);
  Floats halved(1000);
  for (std::size_t i = 0; i < masked.size(); ++i) {
    const float score = std::sin(static_cast<float>(i));
    const float mask = i < 100 ? 0 : -1e4;
    masked[i] = score + mask;
    halved[i] = (score / 2) + mask;
  }
  CHECK(difference(masked, halved) != "none");
  // A sum that has cancelled keeps the error of its terms, even if no other element differs.
  masked.resize(100);
  masked.insert(masked.end(), 400, 0.5);
  masked[0] = 4e-6F;
  Floats reordered = masked;
  reordered[0] = 3e-6F;
  CHECK(difference(masked, reordered) == "none");
  CHECK(difference(Floats{1, 2}, Floats{1, NAN}, 0.5) != "none");
  CHECK(difference(Floats{1, INFINITY}, Floats{1, 5}) != "none");
  CHECK(difference(std::vector{1, 1 << 30}, std::vector{1, (1 << 30) + 1}, 0.5) ==
        "in buffer 1, element 1 is not the default's");
}

TEST_CASE_METHOD(Sandbox, "tuning picks the quickest right candidate, and then no shape compiles",
                 "[tuning]") {
  Engine engine(options());
  const Template twice = engine.load_source("twice", double_source);
  std::chrono::nanoseconds now{};
  std::map<std::int64_t, std::chrono::nanoseconds> costs{{1, 200us}, {2, 100us}, {3, 1us}, {5, 1us}};
  std::vector<std::pair<std::int64_t, const void*>> launches;
  std::vector<Trial> trials;
  for (const std::size_t count : {4, 7}) {
    trials.push_back({std::to_string(count), [&, count](Scratch& scratch) -> Trial::Launcher {
                        return [&, &values = scratch.buffer(f32, count)](const Kernel& candidate) {
                          launch_twice(candidate.origin().specialize(), values);
                          now += costs[candidate.integer("step")];
                          launches.emplace_back(candidate.integer("step"), values.data());
                        };
                      }});
  }
  std::vector<double> progress;
  TuneOptions how{.rounds = 5, .working_set = 64, .clock = [&] { return now; }};

  how.progress = [](std::string_view step, std::size_t, std::size_t) {
    if (step.starts_with("timed")) throw std::runtime_error("stop");
  };
  CHECK_THROWS_WITH(engine.tune(twice.specialize(), trials, how), "stop");
  CHECK(twice.specialize().integer("step") == 1);
  CHECK(Cache(options()).tunings().empty());

  how.progress = [&](std::string_view, std::size_t done, std::size_t total) {
    progress.push_back(static_cast<double>(done) / static_cast<double>(total));
  };
  launches.clear();
  const Tuning result = engine.tune(twice.specialize(), trials, how);
  CHECK(result.winning_settings() == Settings{{"step", "2"}});
  CHECK(result.candidates[1].times == std::vector<std::chrono::nanoseconds>(2, 100us));
  CHECK(result.candidates[2].status == Status::wrong);
  CHECK_THAT(result.candidates[2].problem, ContainsSubstring("on 4, in buffer 1, element 3 is"));
  CHECK_THAT(result.candidates[3].problem, ContainsSubstring("too wide"));
  CHECK_THAT(result.candidates[4].problem, ContainsSubstring("the block is 2048"));
  CHECK((std::ranges::is_sorted(progress) && progress.back() == 1));
  CHECK(Cache(options()).tunings() == std::vector{result});
  CHECK(engine.manifest().templates.empty());

  // The last batch: 16 launches of one candidate fill 2 ms, and go round 3 copies of 28 bytes.
  const std::vector last(launches.end() - 16, launches.end());
  CHECK(std::set(last.begin(), last.end()).size() == 3);
  CHECK(last[0].second != last[1].second);

  const auto compiles = engine.counters().compiles;
  Engine later(options());
  for (Engine* each : {&engine, &later}) {
    const auto verdict = testing::sweep({1, 2, 17, 300}, [&](int count) {
      const Kernel kernel = each->load_source("twice", double_source).specialize();
      const Buffer values = each->upload(std::vector<float>(count, 3));
      launch_twice(kernel, values);
      CHECK(kernel.integer("step") == 2);
      CHECK(values.read<float>() == std::vector<float>(count, 6));
    });
    CHECK(verdict);
  }
  CHECK(engine.counters().compiles + later.counters().compiles == compiles);

  // Within the same second, which is all that a result knows of its time.
  costs[2] = 400us;
  how.only = {{"step", "2"}};
  CHECK(engine.tune(twice.specialize(), trials, how).candidates.size() == 2);
  CHECK(twice.specialize().integer("step") == 1);
  CHECK(Cache(options()).tunings().at(0).winner == 0);

  // With so many copies, every timed launch could be its candidate's first on that one.
  const auto slow_at_first = [&](Scratch& scratch) -> Trial::Launcher {
    return [&, &values = scratch.buffer(f32, 1),
            met = std::set<std::int64_t>()](const Kernel& candidate) mutable {
      launch_twice(candidate, values);
      now += met.insert(candidate.integer("step")).second ? 5ms : 1ms;
    };
  };
  how.working_set = 64 * sizeof(float);
  CHECK(engine.tune(twice.specialize(), std::array{Trial{"1", slow_at_first}}, how).candidates[1].times[0] ==
        1ms);

  how.clock = nullptr;
  const auto stored = Cache(options()).tunings();
  CHECK(engine.tune(twice.specialize(), trials, how).candidates[1].status == Status::checked);
  CHECK(Cache(options()).tunings() == stored);
  const std::vector<Trial> idle{{"idle", [](Scratch&) { return [](const Kernel&) {}; }}};
  CHECK_THROWS_WITH(engine.tune(twice.specialize(), idle, how),
                    ContainsSubstring("changed no scratch buffer"));
}

TEST_CASE_METHOD(Sandbox, "a GPU's own clock times the candidates", "[tuning]") {
  const auto runtime = the_hip_double();
  if (rerun_in_new_process()) return;
  const base::Library loaded(runtime);
  Engine engine(options(gpu));
  const auto set_up = [](Scratch& scratch) -> Trial::Launcher {
    return [&values = scratch.buffer(f32, 1)](const Kernel& candidate) {
      launch_twice(candidate, values);
      *static_cast<float*>(values.data()) = 2;  // the double runs nothing, and its memory is the host's
    };
  };
  const Tuning result =
      engine.tune(engine.load_source("twice", double_source).specialize(), std::array{Trial{"1", set_up}},
                  {.only = {{"step", "1"}}, .working_set = 0});
  CHECK(result.candidates[0].times.at(0) == 1ms);  // as the double's events have it
  CHECK(Cache(options()).tunings() == std::vector{result});
}

TEST_CASE_METHOD(Sandbox, "tuning refuses what it cannot measure", "[tuning]") {
  Engine engine(options());
  const Kernel scale = engine.load_source("scale", scale_source).specialize({{"T", f32}});
  const std::vector<Trial> trials(1);
  CHECK_THROWS_WITH(engine.tune(scale, {}), ContainsSubstring("no trials"));
  CHECK_THROWS_WITH(engine.tune(scale, trials, {.rounds = 4}), ContainsSubstring("at least 5"));
  CHECK_THROWS_WITH(engine.tune(scale, trials, {.only = {{"T", "f16"}}}),
                    ContainsSubstring("T is not tunable"));
  CHECK_THROWS_WITH(engine.tune(scale, trials, {.only = {{"block_size", "7"}}}), ContainsSubstring("128 64"));
  CHECK_THROWS_WITH(engine.tune(engine.builtin("rms_norm").specializations()[0], trials),
                    ContainsSubstring("no tunable parameter"));
  CHECK_THROWS_WITH(Engine(options()).tune(scale, trials), ContainsSubstring("another engine"));
  CHECK_THROWS_WITH(builtin_trials(scale), ContainsSubstring("no built-in trials"));
  engine.freeze();
  CHECK_THROWS_WITH(engine.tune(scale, trials), ContainsSubstring("frozen"));
}

}  // namespace oncejit::test
