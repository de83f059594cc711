#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/catch2.hpp>

#include "base/process.hpp"
#include "base/text.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using testing::Scope;

void launch_scale(const Kernel& kernel) { kernel.launch({.grid = 1, .block = 1}, nullptr, nullptr, 1.0F, 0); }

Kernel with_length_option(Engine& engine, int length) {
  return engine
      .load_source("scale", scale_source, {.compiler_options = {base::format("-DLENGTH={}", length)}})
      .specialize({{"T", f32}});
}

/// The text of the page's first block of that kind.
std::string quoted_block(const std::string& page, const std::string& kind) {
  const auto start = page.find('\n', page.find("```" + kind)) + 1;
  return page.substr(start, page.find("```", start) - start);
}

}  // namespace

TEST_CASE("a scope counts hits of every kind as specializations", "[testing]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  const Template scale = engine.load_source("scale", scale_source);
  const Kernel kernel = scale.specialize({{"T", f32}});
  kernel.prepare();

  const std::vector<std::function<void()>> ways{
      [&] { (void)scale.specialize({{"T", f32}}); },
      [&] { (void)scale.specialize_text({{"T", "f32"}}); },
      [&] { kernel.prepare(); },
      [&] { (void)kernel.try_prepare(); },
      [&] { kernel.compile(Target("emu32")); },
      [&] { launch_scale(kernel); },
      [&] { std::thread(launch_scale, kernel).join(); },
      [&] {
        launch_scale(Engine(sandbox.options()).load_source("copy", scale_source).specialize({{"T", f32}}));
      },
  };
  const Scope all;
  for (const auto& use : ways) {
    const Scope scope;
    use();
    CHECK(scope.specializations() == 1);
    CHECK_FALSE(scope.at_most(0));
  }
  CHECK(all.specializations() == 1);
  CHECK(all.compiles() == 0);
}

TEST_CASE("a scope counts the compiles of every engine, target and thread", "[testing]") {
  require_compiler(Platform::cuda);
  const Sandbox first;
  const Sandbox second;
  const Scope scope;
  const auto compile = [](const Sandbox& sandbox, const char* target) {
    Engine engine(sandbox.options());
    with_length_option(engine, 1).compile(Target(target));
  };
  {
    const std::jthread one(compile, std::cref(first), "sm_80");
    const std::jthread two(compile, std::cref(first), "sm_90");
    const std::jthread three(compile, std::cref(second), "sm_90");
  }
  CHECK(scope.compiles() == 3);
  CHECK(scope.specializations() == 1);
}

TEST_CASE("scopes nest, overlap and stop", "[testing]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  with_length_option(engine, 1);
  Scope outer;
  with_length_option(engine, 2);
  const Scope inner;
  with_length_option(engine, 3);
  outer.stop();
  with_length_option(engine, 2);
  with_length_option(engine, 4);
  CHECK(outer.specializations() == 2);
  CHECK(inner.specializations() == 3);
}

TEST_CASE("a failed limit lists each specialization with its reason", "[testing]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  const Template scale = engine.load_source("scale", scale_source);
  const Scope scope;
  scale.specialize({{"T", f32}}).prepare();
  (void)scale.specialize({{"T", f16}});
  with_length_option(engine, 7);

  CHECK_NOTHROW(scope.at_most(3).require());
  CHECK_THROWS_WITH(
      scope.at_most(2).require(),
      "needs 3 specializations, and may need 2:\n"
      "  scale<T=f32 block_size=128> (compiled): first use\n"
      "  scale<T=f16 block_size=128> (not compiled here): T changed from f32 to f16\n"
      "  scale<T=f32 block_size=128> (not compiled here): the options changed from none to '-DLENGTH=7'");
}

TEST_CASE("a sweep passes only if no shape after the first needs a new specialization", "[testing]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  CHECK(testing::sweep(std::views::iota(1, 50), [&](int) {
    with_length_option(engine, 1);
    with_length_option(engine, 2);
  }));

  for (int repeat = 0; repeat < 2; ++repeat) {
    const auto verdict =
        testing::sweep({1, 16, 17, 18}, [&](int length) { with_length_option(engine, length / 17); });
    CHECK_FALSE(verdict);
    CHECK_THAT(verdict.message,
               ContainsSubstring("needs 1 specialization after the first shape") &&
                   ContainsSubstring("shape 17: scale<T=f32 block_size=128> (not compiled here): "
                                     "the options changed from '-DLENGTH=0' to '-DLENGTH=1'") &&
                   !ContainsSubstring("shape 18"));
  }
}

TEST_CASE("a failed sweep shows the line that a shape was formatted into", "[testing]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  const auto verdict = testing::sweep({16, 17}, [&](int length) {
    const auto source = base::format("constexpr int length = {};\n{}", length, scale_source);
    (void)engine.load_source("scale", source).specialize({{"T", f32}});
  });
  CHECK_THAT(verdict.message,
             ContainsSubstring("the template's text changed at line 1\n"
                               "    line 1: `constexpr int length = <?>;` where <?> is 16, 17\n"));
}

TEST_CASE("a sweep that proves nothing fails", "[testing]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  CHECK_THROWS_WITH(testing::sweep({1, 2}, [](int) {}).require(), ContainsSubstring("used no kernel"));
  CHECK_THROWS_WITH(testing::sweep({1}, [&](int n) { with_length_option(engine, n); }).require(),
                    ContainsSubstring("fewer than two shapes"));
}

TEST_CASE("a sweep names shapes of any type", "[testing]") {
  CHECK(testing::label_of(std::tuple(2, std::vector{3, 4}, "causal")) == "(2, (3, 4), causal)");
  struct Shape {
    int length;
  };
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  const auto verdict =
      testing::sweep({Shape{5}, Shape{6}}, [&](Shape shape) { with_length_option(engine, shape.length); });
  CHECK_THAT(verdict.message, ContainsSubstring("shape #2: scale"));
}

TEST_CASE("the Catch2 matchers agree with the verdicts", "[testing]") {
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  const Scope scope;
  const auto fixed = [&](auto...) { with_length_option(engine, 0); };
  const auto buggy = [&](int length) { with_length_option(engine, length); };
  CHECK_THAT(fixed, testing::CompilesOnceFor({1, 2}));
  CHECK_THAT(buggy, !testing::CompilesOnceFor(std::vector{1, 2}));
  CHECK_THAT(scope, testing::CompilesAtMost(3) && !testing::CompilesAtMost(2));
  CHECK_THAT([&] { buggy(1); }, testing::CompilesAtMost(1) && !testing::CompilesAtMost(0));
}

TEST_CASE("the manual's example fails as the page shows, and passes with the page's fix", "[testing]") {
  const auto folder = build_dir() / "manual";
  const std::string page = base::read_file(folder / "testing.md", 1 << 20);
  CHECK(quoted_block(page, "cpp") == base::read_file(folder / "rope_step.cpp", 1 << 20));

  const Sandbox sandbox;
  const auto run = [&](const char* program) {
    return base::run(
        {{folder / program, "--colour-mode=none"}, {{"ONCEJIT_CACHE_DIR", sandbox.cache_dir()}}});
  };
  // Catch2 breaks lines at the terminal's width, also inside words.
  const auto unwrapped = [](const std::string& text) { return base::join(base::split(text, " \n"), ""); };
  const auto cold = run("rope_step");
  CHECK(cold.status != 0);
  CHECK_THAT(unwrapped(cold.output), ContainsSubstring(unwrapped(quoted_block(page, "text"))));

  const auto warm = run("rope_step");
  CHECK(warm.status != 0);
  CHECK_THAT(unwrapped(warm.output),
             ContainsSubstring(unwrapped("shape 17: rope (not compiled here): the options changed from")));
  CHECK(run("rope_step_fixed").status == 0);
}

}  // namespace oncejit::test
