#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/process.hpp"
#include "support/sandbox.hpp"

using namespace oncejit;

namespace {
std::string manual_file(const char* name) {
  return base::read_file(test::build_dir() / "manual" / name, 1U << 20U);
}
}  // namespace

TEST_CASE("the README shows the example as it is built", "[manual]") {
  CHECK_THAT(manual_file("README.md"),
             Catch::Matchers::ContainsSubstring("```cpp\n" + manual_file("scale.cpp") + "```"));
}

TEST_CASE("the README's program compiles once for three sizes, and not at all the second time", "[manual]") {
  const test::Sandbox sandbox;
  const base::Command example{
      .arguments = {test::build_dir() / "example_scale"},
      .environment = {{"ONCEJIT_CACHE_DIR", sandbox.cache_dir()},
                      {"ONCEJIT_EMULATE", std::to_string(GENERATE(from_range(test::backends())))}}};
  const std::string results = "1 values: 42\n17 values: 42\n1000 values: 42\n";
  CHECK(base::run(example).output == results + "compiles: 1\n");
  CHECK(base::run(example).output == results + "compiles: 0\n");
}

TEST_CASE("the template in the page on writing kernels compiles", "[manual]") {
  test::require_compiler(Platform::cuda);
  const std::string page = manual_file("kernels.md");
  const auto start = page.find("```cpp\n") + 7;
  const test::Sandbox sandbox;
  Engine engine(sandbox.options());
  const Template scale = engine.load_source("scale", page.substr(start, page.find("```", start) - start));
  CHECK(scale.specialize({{"T", bf16}, {"head_dim", 128}}).compile(Target("sm_90")).outcome ==
        Outcome::compiled);
}
