#include "jit/storm.hpp"

#include <deque>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::chrono_literals;

std::string filling(std::string_view body, std::string_view kernel = "fill") {
  return base::format("#pragma oncejit kernel {0}\n__global__ void {0}(int* out) {{\n{1}\n}}\n", kernel,
                      body);
}

std::string filling_with(int number) { return filling(base::format("  out[0] = {};", number)); }

std::string unrolled(int count, std::string_view before, std::string_view after) {
  std::string text;
  for (int i = 0; i < count; ++i) text += base::format("{}{}{}", before, i, after);
  return text;
}

/// A different word, with no digit in it, for each number.
std::string word_for(std::size_t number) {
  std::string word = std::to_string(number);
  for (char& letter : word) letter = static_cast<char>(letter - '0' + 'g');
  return word;
}

/// A detector whose clock the test winds.
struct Weather {
  jit::StormDetector detector{false};
  std::deque<jit::Recipe> recipes;
  jit::StormDetector::Clock::time_point now;

  bool storms(std::chrono::seconds later, const std::string& text,
              jit::Origin::Kind kind = jit::Origin::Kind::string) {
    const auto& recipe = recipes.emplace_back("fill", text, jit::Origin{kind, "fill.cu"}, TemplateOptions());
    return detector.see(recipe, now += later).has_value();
  }
};

}  // namespace

TEST_CASE("a shape formatted into a template is reported once, with the part that varies", "[storm]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  std::function<void(int)> load;
  std::string expected;
  const auto text = [&](const std::string& source) { engine.load_source("fill", source); };
  const std::string values = "` where <?> is 100, 101, 102, 103, 104, 105, 106, 107\n";

  SECTION("text") {
    load = [&](int n) { text(filling_with(n)); };
    expected = "line 3: `out[0] = <?>;" + values;
  }
  SECTION("option") {
    load = [&](int n) {
      engine.load_source("fill", filling(""), {.compiler_options = {"-DX=2", base::format("-DSEQ={}", n)}});
    };
    expected = "varies:\n  option: `-DSEQ=<?>" + values;
  }
  SECTION("option of a built-in") {
    load = [&](int n) { engine.builtin("rope", {.compiler_options = {base::format("-DSEQ={}", n)}}); };
    expected = "option: `-DSEQ=<?>" + values;
  }
  SECTION("kernel's name") {
    load = [&](int n) { text(filling("", base::format("fill_s{}", n))); };
    expected = "line 1: `#pragma oncejit kernel fill_s<?>" + values;
  }
  SECTION("template's name") {
    load = [&](int n) { engine.load_source(base::format("fill{}", n), filling("")); };
    expected = "name: `fill<?>" + values;
  }
  SECTION("generated file with a hash in its name") {
    load = [&](int n) {
      engine.load(sandbox.write(base::format("fill_{:x}0.cu", n * 0x9e3779b9U), filling_with(n)));
    };
    expected = "line 3: `out[0] = <?>;" + values;
  }
  SECTION("generated header") {
    load = [&](int n) {
      sandbox.write("shape.cuh", base::format("#pragma once\nconstexpr int length = {};", n));
      engine.load(sandbox.write("fill.cu", "#include \"shape.cuh\"\n" + filling("")));
    };
    expected = "shape.cuh line 2: `constexpr int length = <?>;" + values;
  }
  SECTION("number derived from the shape") {
    load = [&](int n) { text(filling(base::format("out[0] = {:e}f;", 1.0 / n))); };
    expected = "is 1.000000e-02, 9.900990e-03, ";
  }
  SECTION("twice in a line") {
    load = [&](int n) { text(filling(base::format("out += {0}; out[0] = {0}u;", n))); };
    expected = "`out += <?>; out[0] = <?>u;" + values;
  }
  SECTION("two numbers in a line") {
    load = [&](int n) { text(filling(base::format("out[{}] = {};", n, 2 * n))); };
    expected = "`out[<?>] = <?>;` where <?> is (100, 200), (101, 202), ";
  }
  SECTION("unrolled lines") {
    load = [&](int n) { text(filling(unrolled(n, "out[", "] = 0;\n"))); };
    expected = "line 103: `out[100] = 0;` and more like it come and go, making 104, 105, ";
  }
  SECTION("unrolled within a line") {
    load = [&](int n) { text(filling("out[0] = 0" + unrolled(n, " + out[", "]") + ";")); };
    expected = "+ out[99]<?>;` where <?> is nothing,  + out[100],  + out[100] + out[101], ";
  }

  for (int n = 100; n < 107; ++n) load(n);
  CHECK(sandbox.log_lines().empty());
  for (int n = 107; n < 130; ++n) load(n);
  const auto storms = sandbox.events(Event::Kind::storm);
  REQUIRE(storms.size() == 1);
  CHECK(sandbox.log_lines() == std::vector{storms[0].message});
  CHECK_THAT(storms[0].message, ContainsSubstring(storms[0].record.name + " keeps") &&
                                    ContainsSubstring(expected) && ContainsSubstring("as a launch argument"));
}

TEST_CASE("a storm is reported with a warm disk cache too", "[storm]") {
  require_compiler(Platform::cuda);
  const Sandbox sandbox;
  for (const std::size_t run : {1, 2}) {
    Engine engine(sandbox.options());
    for (int n = 0; n < 8; ++n)
      engine.load_source("fill", filling_with(n)).specialize().compile(Target("sm_90"));
    CHECK(engine.counters().compiles == (run == 1 ? 8 : 0));
    CHECK(sandbox.events(Event::Kind::storm).size() == run);
  }
}

TEST_CASE("strict mode refuses a storm's template each time, and keeps the earlier ones", "[storm]") {
  const Sandbox sandbox;
  Options options = sandbox.options();
  options.strict = true;
  Engine engine(options);
  const auto load = [&](int n) { return engine.load_source(base::format("fill_{}", n), filling_with(n)); };
  const Template first = load(0);
  for (int n = 1; n < 7; ++n) load(n);
  for (const int n : {7, 7, 8, 900}) {
    try {
      load(n);
      FAIL("it was loaded");
    } catch (const Error& error) {
      CHECK(error.code() == Errc::storm);
      CHECK_THAT(error.what(), ContainsSubstring(base::format("is 0, 1, 2, 3, 4, 5, 6, {}\n", n)));
    }
  }
  CHECK(load(0) == first);
  CHECK(engine.counters_by_template().size() == 7);
  CHECK(sandbox.events(Event::Kind::storm).size() == 1);
  CHECK_NOTHROW(engine.load_source("scale", scale_source));
}

TEST_CASE("ordinary use is no storm", "[storm]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  SECTION("a warm-up of declared specializations") {
    require_compiler(Platform::cuda);
    const auto sized = engine.load_source("sized", R"(#pragma oncejit kernel sized
      #pragma oncejit specialize width: 16..80 step 16
      template <int width> __global__ void sized() {})");
    for (const auto& kernel : sized.specializations()) {
      for (const char* target : {"sm_80", "sm_90"}) kernel.compile(Target(target));
    }
    CHECK(engine.counters().compiles == 10);
  }
  SECTION("the same text, from any folder") {
    for (int n = 0; n < 40; ++n) {
      engine.load_source("fill", filling_with(1));
      engine.load(sandbox.write(base::format("{}/fill.cu", n), filling_with(1)));
    }
  }
  SECTION("many templates") {
    for (std::size_t n = 0; n < 100; ++n)
      engine.load_source(base::format("op{}", n), filling(base::format("out[0] = {}(out[1]);", word_for(n))));
  }
  SECTION("every dtype") {
    for (const auto& dtype : detail::dtypes) {
      for (const char* flag : {"-DCAUSAL=0", "-DCAUSAL=1"})
        engine.load_source("fill", filling(""),
                           {.compiler_options = {base::format("-DT={}", dtype.name), flag}});
    }
  }
  CHECK(sandbox.events(Event::Kind::storm).empty());
}

TEST_CASE("a file edited now and then is no storm, and one rewritten every second is", "[storm]") {
  Weather weather;
  int n = 0;
  for (; n < 100; ++n) CHECK_FALSE(weather.storms(9s, filling_with(n), jit::Origin::Kind::file));
  weather.now += 60s;
  for (; n < 107; ++n) CHECK_FALSE(weather.storms(1s, filling_with(n), jit::Origin::Kind::file));
  CHECK(weather.storms(1s, filling_with(n), jit::Origin::Kind::file));
}

TEST_CASE("a program with slow steps storms at its 32nd variant", "[storm]") {
  Weather weather;
  for (int n = 1; n <= 40; ++n) CHECK(weather.storms(600s, filling_with(n)) == (n == 32));
}

TEST_CASE("the detector forgets the family that it has not seen for longest", "[storm]") {
  const std::size_t others = jit::StormDetector::most_families - GENERATE(0, 1);
  Weather weather;
  for (int n = 0; n < 7; ++n) weather.storms(0s, filling_with(n));
  for (std::size_t n = 0; n < others; ++n) weather.storms(0s, filling(word_for(n)));
  CHECK(weather.storms(0s, filling_with(7)) == (others < jit::StormDetector::most_families));
}

TEST_CASE("any text unrolled by a shape storms, with a short message", "[storm]") {
  std::mt19937 random(3);
  const std::array pieces{"a", "é", " ", "\n", "+", "[", "]", ";", ".", "x_", "1e-", "f16 ", ", "};
  for (int round = 0; round < 50; ++round) {
    std::array<std::string, 2> around;
    for (int i = 0; i < 12; ++i) around.at(random() % 2) += pieces.at(random() % pieces.size());
    const Sandbox sandbox;
    Engine engine(sandbox.options());
    for (int n = 0; n < 8; ++n)
      engine.load_source("fill", filling(unrolled(5 + (n * 37 % 101), around[0] + " ", " " + around[1])));
    CAPTURE(around[0], around[1]);
    const auto lines = sandbox.log_lines();
    REQUIRE(lines.size() == 1);
    CHECK(lines[0].size() < 2000);
  }
}

}  // namespace oncejit::test
