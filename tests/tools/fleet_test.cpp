// The command's side of the remote cache and of tuning.
#include "support/remote_fixture.hpp"
#include "support/sample_tuning.hpp"
#include "tools/cli_fixture.hpp"

namespace oncejit::test {

TEST_CASE_METHOD(CliFixture, "compile says that a binary came from the remote, and no output has a secret",
                 "[remote]") {
  require_compiler(Platform::cuda);
  auto server = start_redis({"--requirepass", "hunter2"});
  write("scale.cu", scale_source);
  const auto compile_in = [](const char* folder) {
    return Words{"compile", "scale.cu", "--target", "sm_90", "--set", "T=f32", "--cache-dir", folder};
  };
  environment["ONCEJIT_REMOTE"] = server.url(":hunter2@");
  CHECK_THAT(error(compile_in("first")),
             ContainsSubstring("set ONCEJIT_REMOTE_SECRET") && !ContainsSubstring("hunter"));
  environment["ONCEJIT_REMOTE_SECRET"] = "hunter3";
  environment["ONCEJIT_REMOTE_TIMEOUT"] = "5m";
  CHECK(answer(compile_in("first")).at("outcome") == "compiled");
  CHECK(answer(compile_in("second")).at("outcome") == "remote");
  CHECK(answer({"stats", "--cache-dir", "second"}).at("remote_hits") == 1);

  environment["LD_DEBUG"] = "files";
  CHECK_THAT(run(compile_in("third")).errors, ContainsSubstring("liboncejit") &&
                                                  !ContainsSubstring("libssl") &&
                                                  !ContainsSubstring("libnvrtc"));
  environment.erase("LD_DEBUG");

  server.kill();
  environment["ONCEJIT_READ_ONLY_CACHES"] = "absent: second\n";
  CHECK(answer(compile_in("fourth")).at("outcome") == "disk");
  environment["ONCEJIT_LOG"] = "debug";
  const auto warmed = run({"warm", "scale.cu", "--target", "sm_90", "--set", "T=f32", "--json"});
  CHECK(warmed.status == 0);
  CHECK(json::parse(warmed.output).at("remote_errors") == 1);
  CHECK_THAT(warmed.errors + text({"stats", "--prometheus"}),
             ContainsSubstring("cannot connect") &&
                 ContainsSubstring("remote_errors_total{template=\"scale\"} 1") &&
                 !ContainsSubstring("hunter"));
}

TEST_CASE_METHOD(CliFixture, "tune launches a template as the command line describes it", "[tuning]") {
  environment["ONCEJIT_EMULATE"] = "32";
  write("scale.cu", scale_source);
  const auto tune_with = [](const char* grid, const char* count = "rows * 3") {
    return Words{"tune",    "scale.cu", "--set",   "T=f32",
                 "--shape", "rows=1",   "--shape", "side=10,rows=side*side",
                 "--grid",  grid,       "--block", "block_size",
                 "--arg",   count,      "--arg",   "(1 + 2) * rows",
                 "--arg",   "2.5",      "--arg",   "rows+rows*2"};
  };
  const json result = answer(tune_with("cdiv(3 * rows, block_size),1")).at(0);
  CHECK(result.at("candidates").at(1) == json{{"values", {{"block_size", "64"}}}, {"status", "checked"}});
  CHECK(result.at("winner").is_null());
  CHECK(answer({"tunings"}).empty());

  // This grid covers the data only with the default's block.
  const auto short_grid = run(tune_with("(3 * rows - -127) / 128"));
  CHECK_THAT(short_grid.output,
             ContainsSubstring("wrong: on side=10,rows=side*side, in buffer 1, element 192 is"));
  CHECK_THAT(short_grid.errors, ContainsSubstring("the emulator gives no times"));

  for (const auto& [grid, cause] : {std::pair("columns", "no known name"),
                                    {"1 / (rows - 1)", "divides by 0"},
                                    {"(1", "')' is missing"},
                                    {"1 1", "left over"},
                                    {"4294967296 * 4294967296", "64 bits"}})
    CHECK_THAT(error(tune_with(grid)), ContainsSubstring(cause));
  CHECK_THAT(error(tune_with("1", "block_size")), ContainsSubstring("'block_size' is no integer"));
  CHECK_THAT(error({"tune", "scale.cu"}), ContainsSubstring("say how to launch scale"));
  CHECK_THAT(error({"tune", "rope", "--grid", "1"}), ContainsSubstring("say how to launch rope"));
  write("two.cu", "#pragma oncejit kernel other\n" + std::string(scale_source));
  CHECK_THAT(error({"tune", "two.cu", "--entry", "scale"}),
             ContainsSubstring("only scale is checked and timed, but the winner serves all of other, scale"));
  CHECK_THAT(error({"tune", "scale.cu", "--set", "T=f32", "--shape", "n=1", "--grid", "1", "--block", "1"}),
             ContainsSubstring("scale takes (f32*, const f32*, f32, i64)"));
}

TEST_CASE_METHOD(CliFixture, "compile takes this machine's winner only for its own target", "[tuning]") {
  require_compiler(Platform::cuda);
  environment["ONCEJIT_EMULATE"] = "32";
  Engine engine(options());
  const Kernel winner =
      engine.load(write("scale.cu", scale_source)).specialize({{"T", f32}, {"block_size", 64}});
  store().put({sample_tuning(winner, engine.device().name, engine.device().target.name())});
  CHECK_THAT(text({"compile", "scale.cu", "--set", "T=f32"}), ContainsSubstring("block_size=64"));
  CHECK_THAT(text({"compile", "scale.cu", "--set", "T=f32", "--target", "sm_90"}),
             ContainsSubstring("block_size=128"));
}

TEST_CASE_METHOD(CliFixture, "tunings shows the winners, and those that an edit set aside", "[tuning]") {
  Engine engine(options());
  const Kernel winner =
      engine.load(write("scale.cu", scale_source)).specialize({{"T", f16}, {"block_size", 64}});
  store().put({sample_tuning(winner, "NVIDIA H100", "sm_90")});
  const json listed = answer({"tunings", "scale.cu"}).at(0);
  CHECK(listed.at("winner") == json{{"block_size", "64"}});
  CHECK(listed.at("parameters") == json{{"T", "f16"}});
  CHECK(listed.at("candidates").at(1).at("speedup") == 1.25);
  CHECK(listed.at("set_aside") == false);
  CHECK(answer({"tunings", "rope"}).empty());
  CHECK_THAT(text({"tunings", "--candidates"}), ContainsSubstring("5.0 us  1.250x ±1.0%  winner"));
  write("scale.cu", std::string(scale_source) + "// edited\n");
  CHECK_THAT(text({"tunings", "scale.cu"}), ContainsSubstring("set aside"));
}

}  // namespace oncejit::test
