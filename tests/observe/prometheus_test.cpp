#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/environment.hpp"
#include "base/process.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;

base::Finished promtool_check(const std::string& metrics) {
  const Sandbox sandbox;
  auto finished =
      base::run({{"sh", "-c", "promtool check metrics <\"$0\"", sandbox.write("metrics", metrics)}});
  if (finished.status == 127 && !base::environment("ONCEJIT_REQUIRE_COMPILERS"))
    SKIP("needs promtool on PATH");
  return finished;
}

}  // namespace

TEST_CASE("the metrics give every counter by template and in base units", "[metrics]") {
  Counters counters{.compiles_by_reason = {101, 102, 103, 104, 105, 106, 107, 108, 109}};
  std::uint64_t value = 0;
  for (const auto& [name, field] : counter_fields) counters.*field = ++value;
  counters.compile_ns = 1'500'000'000;

  const std::string text = prometheus_text({{"rope", counters}, {"idle", {}}});
  for (const std::string line : {
           R"(launches_total{template="rope"} 1)",
           R"(launches_total{template="idle"} 0)",
           R"(hits_total{template="rope",tier="memory"} 2)",
           R"(hits_total{template="rope",tier="disk"} 3)",
           R"(compiles_total{template="rope",reason="first_use"} 101)",
           R"(compiles_total{template="rope",reason="evicted"} 109)",
           R"(compile_failures_total{template="rope"} 5)",
           R"(damaged_entries_total{template="rope"} 6)",
           R"(module_loads_total{template="rope"} 7)",
           R"(compile_seconds_total{template="rope"} 1.500000000)",
           R"(disk_seconds_total{template="rope"} 0.000000009)",
           R"(wait_seconds_total{template="rope"} 0.000000010)",
           R"(load_seconds_total{template="rope"} 0.000000011)",
           R"(hits_total{template="rope",tier="remote"} 12)",
           R"(remote_errors_total{template="rope"} 13)",
           R"(remote_seconds_total{template="rope"} 0.000000014)",
       }) {
    CHECK_THAT(text, ContainsSubstring("\noncejit_" + line + "\n"));
  }
}

TEST_CASE("a template's name stays a label's value", "[metrics]") {
  const std::string text = prometheus_text(
      {{"a\"} 9\n\\é", {.launches = 1}}, {"latin\xe9", {.launches = 2}}, {"latin\xe8", {.launches = 3}}});
  CHECK_THAT(text, ContainsSubstring(R"(oncejit_launches_total{template="a\"} 9\n\\é"} 1)"));
  CHECK_THAT(text, ContainsSubstring("oncejit_launches_total{template=\"latin\uFFFD\"} 5\n"));
}

TEST_CASE("promtool accepts the metrics whatever bytes the names hold", "[metrics]") {
  CountersByTemplate counters{{"rope", {.launches = UINT64_MAX, .compile_ns = UINT64_MAX}},
                              {"surrogate \xed\xa0\x80, too large \xf4\x90\x80\x80, overlong \xc0\xaf", {}}};
  std::mt19937 random(1);
  for (int byte = 0; byte < 256; ++byte) {
    std::string name(1, static_cast<char>(byte));
    counters[name];
    while (random() % 8 != 0) name += static_cast<char>(random());
    counters[name];
  }
  for (const auto& text : {prometheus_text(counters), prometheus_text({})}) {
    const auto finished = promtool_check(text);
    INFO(finished.errors);
    CHECK(finished.status == 0);
  }
  CHECK(promtool_check("oncejit_launches_total{template=\"\xff\"} 1\n").status != 0);
}

}  // namespace oncejit::test
