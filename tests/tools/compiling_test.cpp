// The commands that use a compiler: compile, demo, warm, pack and doctor.
#include <oncejit/ops/rope.hpp>

#include "support/redis_server.hpp"
#include "tools/cli_fixture.hpp"

namespace oncejit::test {
namespace {

struct CompilingFixture : CliFixture {
  CompilingFixture() {
    require_compiler(Platform::cuda);
    write("scale.cu", scale_source);
  }

  json compile(const Words& more) const {
    Words words{"compile", "--set", "T=f32", "scale.cu", "--target", "sm_90"};
    words.insert(words.end(), more.begin(), more.end());
    return answer(words);
  }

  [[nodiscard]] std::string status_of(const std::string& check, int exit_status) const {
    const auto finished = run({"doctor", "--json"});
    CHECK(finished.status == exit_status);
    const json report = json::parse(finished.output);
    for (const auto& one : report.at("checks")) {
      if (one.at("name") == check) return one.at("status");
    }
    return "not checked";
  }
};

}  // namespace

TEST_CASE_METHOD(CompilingFixture, "compile compiles once, and names the reason for each new binary",
                 "[cli]") {
  const json first = compile({"-o", "scale.cubin"});
  CHECK(first.at("outcome") == "compiled");
  CHECK(first.at("reason") == "first_use");
  CHECK(base::read_file(path() / "scale.cubin", 1U << 20U).starts_with("\177ELF"));

  const json second = compile({});
  CHECK(second.at("outcome") == "disk");
  CHECK(second.at("key") == first.at("key"));
  CHECK(!second.contains("reason"));

  CHECK(compile({"--set", "block_size=64"}).at("explanation") == "block_size changed from 128 to 64");
  const json fast = compile({"-DA=1,2", "--option", "--use_fast_math"});
  CHECK(fast.at("reason") == "options");
  CHECK(fast.at("options") == json{"-DA=1,2", "--use_fast_math"});

  write("my headers/extra.h", "");
  write("scale.cu", "#include <extra.h>\n" + std::string(scale_source));
  CHECK(compile({"-I", "my headers"}).at("reason") == "source");

  const json stats = answer({"stats"});
  CHECK(stats.at("compiles") == 4);
  CHECK(stats.at("templates").at("scale").at("disk_hits") == 1);
  CHECK(stats.at("compiles_by_reason").at("parameter") == 1);
}

TEST_CASE_METHOD(CliFixture, "a release that translates an option otherwise compiles again", "[cli][keys]") {
  require_compiler(Platform::hip);
  write("k.cu", "#pragma oncejit kernel k\n__global__ void k(float* x) { *x = isinf(x[1]); }\n");
  const Words words{"compile", "k.cu", "--target", "gfx942", "--option", "--use_fast_math"};
  const auto from_release_with = [&](std::string_view flag) {
    constexpr std::string_view ours = "-fno-finite-math-only";
    std::string patched = library();
    use_library(patched.replace(patched.find(ours), ours.size(), base::format("{:{}}", flag, ours.size())));
    json result = answer(words);
    environment.erase("LD_LIBRARY_PATH");
    return result;
  };
  CHECK(from_release_with("-ffinite-math-only").at("outcome") == "compiled");
  CHECK(answer(words).value("reason", "none") == "compiler");
  CHECK(from_release_with("-fno-finite-math-only").at("outcome") == "disk");
}

TEST_CASE_METHOD(CompilingFixture, "compile names what is wrong with a request and loses no file", "[cli]") {
  const auto refusal = [&](const char* name, const char* setting, const char* output = "out") {
    return error({"compile", name, "--target", "sm_90", "--set", setting, "-o", output});
  };
  CHECK_THAT(refusal("rop", "T=f32"), ContainsSubstring("rope"));
  CHECK_THAT(refusal("absent.cu", "T=f32"), ContainsSubstring("absent.cu"));
  CHECK_THAT(refusal("scale.cu", "T"), ContainsSubstring("NAME=VALUE"));
  CHECK_THAT(refusal("scale.cu", "T=f64"), ContainsSubstring("f64"));
  CHECK_THAT(refusal("scale.cu", "T=f32", "./scale.cu"), ContainsSubstring("overwrite"));
  CHECK_THAT(refusal("scale.cu", "T=f32", "absent/out"), ContainsSubstring("cannot write absent/out"));
  CHECK(base::read_file(path() / "scale.cu", 1U << 20U) == scale_source);
  CHECK(!exists(path() / "out"));
}

TEST_CASE_METHOD(CliFixture, "compile takes the present device's target, or asks for one", "[cli]") {
  write("scale.cu", scale_source);
  const Words words{"compile", "scale.cu", "--set", "T=f32"};
  if (!has_gpu()) CHECK_THAT(error(words), ContainsSubstring("--target"));
  environment["ONCEJIT_EMULATE"] = "64";
  CHECK(answer(words).at("target") == "emu64");
}

TEST_CASE_METHOD(CompilingFixture, "the demo compiles once for all shapes, and never after a restart",
                 "[cli]") {
  environment["ONCEJIT_STRICT"] = "1";
  const auto finished = run({"demo", "--steps", "14", "--json"});
  REQUIRE(finished.status == 0);
  CHECK(finished.errors.empty());
  const json cold = json::parse(finished.output);
  CHECK(cold.at("steps") == 14);
  CHECK(cold.at("shapes") > 10);
  CHECK(cold.at("specializations") == 1);
  CHECK(cold.at("compiles") == 1);
  CHECK(cold.at("emulator_compiles") == (has_gpu() ? 0 : 1));
  CHECK(cold.at("keyed_on_sequence_length").at("compiles") >= 10);
  CHECK_THAT(cold.at("keyed_on_sequence_length").at("warnings").dump(), ContainsSubstring("SEQ_LEN"));

  environment["ONCEJIT_FROZEN"] = "1";
  const json restarted = answer({"demo", "--steps", "2"});
  CHECK(restarted.at("compiles") == 0);
  CHECK(restarted.at("specializations") == 1);
  CHECK(restarted.at("keyed_on_sequence_length").at("compiles") == 2);
  CHECK(listed().size() == (has_gpu() ? 1 : 2));
}

TEST_CASE_METHOD(CompilingFixture, "the demo fails when the kernel gives a wrong result", "[cli]") {
  Engine engine(options(32));
  const ops::Rope rope(engine);
  Binary forged = *rope.kernel(bf16, 128, true).compile(Target("emu32")).binary;
  forged.record = rope.kernel(bf16, 128, false).compile(Target("emu32")).binary->record;
  std::filesystem::remove(file_of(key_of(forged).hex()));
  put(forged);
  environment["ONCEJIT_EMULATE"] = "32";
  CHECK_THAT(error({"demo", "--steps", "1"}), ContainsSubstring("wrong result"));
}

TEST_CASE_METHOD(CompilingFixture, "a warmed bundle serves a frozen machine that has no compiler", "[cli]") {
  write("app.json", R"({"oncejit_manifest": 1, "targets": ["sm_90"],
                        "templates": [{"file": "scale.cu", "specializations": [{"T": "f32"}]}]})");
  CHECK_THAT(error({"pack", "app.bundle", "--manifest", "app.json"}),
             ContainsSubstring("oncejit warm app.json"));
  CHECK(!exists(path() / "app.bundle"));

  environment["ONCEJIT_FROZEN"] = "1";
  CHECK(answer({"warm", "app.json"}).at("compiles") == 1);
  copy_file(path() / "app.json", path() / "APP.JSON");
  CHECK(answer({"warm", "APP.JSON"}).at("cached") == 1);
  const json more = answer({"warm", "scale.cu", "--set", "T=f32", "--set", "T=f16", "--target", "sm_90",
                            "--target", "sm_80", "--jobs", "2"});
  CHECK(more.at("compiles") == 3);
  CHECK(more.at("cached") == 1);

  CHECK(answer({"pack", "all.bundle"}).at("entries") == 4);
  CHECK(answer({"pack", "a100.bundle", "--target", "sm_80"}).at("entries") == 2);
  CHECK_THAT(error({"pack", "none.bundle", "--target", "gfx942"}), ContainsSubstring("nothing for gfx942"));
  CHECK(answer({"pack", "app.bundle", "--manifest", "app.json"}).at("entries") == 1);

  environment["ONCEJIT_CACHE_DIR"] = path() / "elsewhere";
  environment["ONCEJIT_NVRTC"] = path() / "absent.so";
  CHECK_THAT(error({"unpack", "scale.cu"}), ContainsSubstring("scale.cu"));
  CHECK(answer({"unpack", "app.bundle"}).at("entries") == 1);
  CHECK(compile({}).at("outcome") == "disk");
}

TEST_CASE_METHOD(CompilingFixture, "similar templates on one command line are no storm", "[cli]") {
  environment["ONCEJIT_STRICT"] = "1";
  for (Words words : {Words{"kernels"}, Words{"warm", "--target", "sm_90"}}) {
    for (int tile = 1; tile <= 8; ++tile) {
      words.push_back(
          write(base::format("tile{}.cu", tile), "#pragma oncejit kernel tile\n__global__ void tile() {}"));
    }
    const auto finished = run(words);
    CHECK(finished.status == 0);
    CHECK(finished.errors.empty());
  }
}

TEST_CASE_METHOD(CompilingFixture, "warm goes on after a failure, and reports it", "[cli]") {
  write("picky.cu", R"(#pragma oncejit kernel picky
#pragma oncejit specialize width: 1 2
template <int width> __global__ void picky() { static_assert(width != 1, "too narrow"); })");
  const auto finished = run({"warm", "picky.cu", "--target", "sm_90", "--json"});
  CHECK(finished.status == 1);
  CHECK_THAT(finished.errors, ContainsSubstring("too narrow") && ContainsSubstring("width=1"));
  CHECK(json::parse(finished.output).at("failures") == 1);
  CHECK(listed().size() == 1);

  CHECK_THAT(error({"warm", "picky.cu", "--set", "width=2", "--target", "sm_90", "--cache-dir", ""}),
             ContainsSubstring("did not stay in the cache"));
}

TEST_CASE_METHOD(CompilingFixture, "doctor passes a sound machine and fails for real faults", "[cli]") {
#ifndef __SANITIZE_THREAD__  // doctor works on one thread, and its float64 references are slow there
  environment["ONCEJIT_EMULATE"] = "32";
  CHECK(status_of("device 0", 0) == "ok");
  CHECK(answer({"stats"}).at("compiles") == 0);
#else
  create_directories(cache_dir());
#endif

  environment["ONCEJIT_NVRTC"] = environment["ONCEJIT_HIPRTC"] = path() / "absent.so";
  environment["ONCEJIT_EMULATE"] = std::nullopt;
  permissions(cache_dir(), std::filesystem::perms::all);
  CHECK_THAT(error({"doctor"}), ContainsSubstring("3 faults: cache, nvrtc, hiprtc"));
  environment["ONCEJIT_CACHE_DIR"] = "/proc/oncejit";  // which not even root can make
  CHECK(status_of("cache", 1) == "warning");
}

TEST_CASE_METHOD(CompilingFixture, "doctor names a remote that does not answer, and none of its secrets",
                 "[cli]") {
  const ReservedPort port;
  environment["ONCEJIT_NVRTC"] = environment["ONCEJIT_HIPRTC"] = path() / "absent.so";
  environment["ONCEJIT_REMOTE"] = "redis://:swordfish@127.0.0.1:" + std::to_string(port.number());
  environment["ONCEJIT_REMOTE_SECRET"] = "swordfish-swordfish-swordfish-swordfish";
  CHECK(status_of("remote", 1) == "warning");
  const auto report = run({"doctor"});
  CHECK_THAT(report.output, ContainsSubstring("redis://127.0.0.1:") && !ContainsSubstring("swordfish"));
}

}  // namespace oncejit::test
