#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.hpp"
#include "jit/compilers/compiler.hpp"
#include "support/rerun.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::Matches;
using Catch::Matchers::StartsWith;

Fetched compile_scale(Engine& engine, DType dtype = f32) {
  return engine.load_source("scale", scale_source).specialize({{"T", dtype}}).compile(Target("emu32"));
}

void compile_broken(Engine& engine) {
  const auto broken =
      engine.load_source("broken", "#pragma oncejit kernel broken\n__global__ void broken() { oops; }");
  CHECK_THROWS_WITH(broken.specialize().prepare(), ContainsSubstring("oops"));
}

/// The last compile has that reason in its event, its log line and the counters.
void check_last_reason(const Sandbox& sandbox, const Counters& increase, Reason reason,
                       const std::string& text) {
  const Event event = sandbox.events(Event::Kind::compiled).back();
  CHECK(name_of(event.record.why.reason) == name_of(reason));
  CHECK_THAT(event.record.why.text, StartsWith(text));
  CHECK_THAT(event.message, EndsWith(" ms: " + event.record.why.text));
  CHECK(sandbox.log_lines(LogLevel::info).back() == event.message);
  CHECK(increase.compiles == 1);
  CHECK(increase.compiles_for(reason) == 1);
}

}  // namespace

TEST_CASE("a compile says what changed, also across a restart and with no disk cache", "[reasons]") {
  require_compiler(Platform::cuda);
  const bool restart = GENERATE(true, false);
  const Sandbox sandbox;
  Options options = sandbox.options();
  if (!restart) options.cache_dir = "";
  std::optional<Engine> engine(options);

  std::string source = "#include \"factor.cuh\"\n" + std::string(scale_source);
  sandbox.write("factor.cuh", "// one");
  TemplateOptions flags;
  DType dtype = f32;
  Target target("sm_90");
  const auto expect = [&](Reason reason, const std::string& text) {
    CAPTURE(restart, text);
    if (restart) engine.emplace(options);
    const Counters before = engine->counters();
    engine->load(sandbox.write("scale.cu", source), flags).specialize({{"T", dtype}}).compile(target);
    check_last_reason(sandbox, engine->counters() -= before, reason, text);
  };

  expect(Reason::first_use, "first use");
  dtype = f16;
  expect(Reason::parameter, "T changed from f32 to f16");
  target = Target("sm_80");
  expect(Reason::target, "the target changed from sm_90 to sm_80");
  flags.compiler_options = {"--use_fast_math"};
  expect(Reason::options, "the options changed from none to '--use_fast_math'");
  sandbox.write("factor.cuh", "// two");
  expect(Reason::header, "header factor.cuh changed");
  source.replace(source.find("* factor;"), 1, "/");
  expect(Reason::source, "the template's text changed at line 9");
}

TEST_CASE("a compile says that its entry was damaged or removed", "[reasons]") {
  const Sandbox sandbox;
  std::optional<Engine> engine(sandbox.options());
  const std::string key = compile_scale(*engine).binary->record.request.key().hex();
  const auto entry = sandbox.cache_dir() / "oncejit-v1/entries" / key.substr(0, 2) / key;

  std::filesystem::resize_file(entry, 100);
  compile_scale(engine.emplace(sandbox.options()));
  check_last_reason(sandbox, engine->counters(), Reason::damaged, "its cache entry was damaged");
  CHECK(engine->counters().damaged_entries == 1);
  CHECK(sandbox.log_lines() == std::vector{sandbox.events(Event::Kind::damaged_entry).at(0).message});

  std::filesystem::remove(entry);
  compile_scale(engine.emplace(sandbox.options()));
  check_last_reason(sandbox, engine->counters(), Reason::evicted, "it was compiled before");
}

TEST_CASE("a compile says that the compiler changed", "[reasons]") {
  if (rerun_in_new_process()) return;  // it sets a variable
  const Sandbox sandbox;
  std::optional<Engine> engine(sandbox.options());
  const std::string before = compile_scale(*engine).binary->record.compiler;

  const auto wrapper = sandbox.write(
      "other++",
      base::format("#!/bin/sh\nexec '{}' \"$@\"\n", jit::find_host_compiler()->toolchain().file.native()));
  std::filesystem::permissions(wrapper, std::filesystem::perms::owner_all);
  ::setenv("ONCEJIT_CXX", wrapper.c_str(), 1);
  compile_scale(engine.emplace(sandbox.options()));
  check_last_reason(sandbox, engine->counters(), Reason::compiler,
                    "the compiler changed from " + before + " to other++");
}

TEST_CASE("a miss raises its events in order whatever the log level, and a hit raises none", "[reasons]") {
  const Sandbox sandbox;
  std::string events;
  Options options = sandbox.options();
  options.log_level = LogLevel::off;
  options.on_event = [&](const Event& event) {
    events += base::format("{} {}, ", name_of(event.kind), event.record.name);
  };
  for (int run = 0; run < 2; ++run) {
    Engine engine(options);
    const Kernel kernel = engine.load_source("scale", scale_source).specialize({{"T", f32}});
    for (int i = 0; i < 5; ++i) kernel.launch({.grid = 1, .block = 1}, nullptr, nullptr, 1.0F, 0);
    if (run == 1) compile_broken(engine);
    const Counters counters = engine.counters_by_template().at("scale");
    CHECK(std::array{counters.launches, counters.memory_hits, counters.disk_hits, counters.compiles} ==
          std::array<std::uint64_t, 4>{5, 4, run == 1, run == 0});
  }
  CHECK(events ==
        "compile_started scale, compiled scale, disk_hit scale, compile_started broken, compile_failed "
        "broken, ");
  CHECK(sandbox.log_lines(LogLevel::debug).empty());
}

TEST_CASE("the log level chooses the lines", "[reasons]") {
  const auto [level, lines] = GENERATE(
      table<LogLevel, std::size_t>({{LogLevel::debug, 2}, {LogLevel::info, 1}, {LogLevel::warn, 0}}));
  const Sandbox sandbox;
  Options options = sandbox.options();
  options.log_level = level;
  Engine engine(options);
  compile_scale(engine);
  CHECK(sandbox.log_lines(LogLevel::debug).size() == lines);
}

TEST_CASE("lines go to standard error unless the host gives a sink", "[reasons]") {
  if (const auto finished = rerun_in_new_process({{"ONCEJIT_LOG", "info"}})) {
    CHECK_THAT(finished->errors,
               Matches(R"(\[[-0-9 :.]+\] \[oncejit\] \[info\] compiled scale<T=f16 block_size=128> )"
                       R"(for emu32 in \d+ ms: T changed from f32 to f16\n)"));
    return;
  }
  const Sandbox sandbox;
  Engine with_sink(sandbox.options());
  compile_scale(with_sink);
  Engine plain({.cache_dir = sandbox.cache_dir()});
  compile_scale(plain, f16);
}

TEST_CASE("a callback that throws fails no request", "[reasons]") {
  if (const auto finished = rerun_in_new_process()) {
    CHECK_THAT(finished->errors, ContainsSubstring("the log_sink callback threw: disk full") &&
                                     ContainsSubstring("the on_event callback threw"));
    return;
  }
  const Sandbox sandbox;
  Options options = sandbox.options();
  options.log_sink = [](LogLevel, std::string_view) { throw std::runtime_error("disk full"); };
  options.on_event = [](const Event&) { throw 42; };
  Engine engine(options);
  CHECK(compile_scale(engine).outcome == Outcome::compiled);
}

TEST_CASE("a callback may use the engine, and is refused the kernel that it is told about", "[reasons]") {
  const Sandbox sandbox;
  std::optional<Engine> engine;
  Options options = sandbox.options();
  int calls = 0;
  options.on_event = [&](const Event& event) {
    if (event.kind != Event::Kind::compiled || calls++ > 0) return;
    CHECK_THAT(prometheus_text(engine->counters_by_template()), ContainsSubstring("first_use\"} 1\n"));
    CHECK(compile_scale(*engine, f16).outcome == Outcome::compiled);
    CHECK_THROWS_WITH(compile_scale(*engine), ContainsSubstring("a callback asked for the kernel"));
  };
  CHECK(compile_scale(engine.emplace(options)).outcome == Outcome::compiled);
  CHECK(calls == 2);
}

TEST_CASE("a profiler sees a range with the reason around each compile", "[reasons]") {
  if (const auto finished =
          rerun_in_new_process({{"NVTX_INJECTION64_PATH", build_dir() / "libnvtx_tool.so"}})) {
    CHECK_THAT(
        finished->output,
        ContainsSubstring("push oncejit: compile scale<T=f32 block_size=128> for emu32: first use\npop\n"
                          "push oncejit: compile broken for emu32: first use\npop\n"));
    return;
  }
  const Sandbox sandbox;
  Engine engine(sandbox.options());
  compile_scale(engine);
  compile_scale(engine);
  compile_broken(engine);
}

}  // namespace oncejit::test
