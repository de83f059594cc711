#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "base/process.hpp"
#include "support/sandbox.hpp"

using namespace oncejit;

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
