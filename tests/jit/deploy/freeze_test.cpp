#include "jit/deploy/deploy_fixture.hpp"
#include "support/scoped_variable.hpp"

namespace oncejit::test {
namespace {

namespace fs = std::filesystem;

struct FreezeFixture : DeployFixture {
  /// Warms and packs on a build machine, whose cache is then gone, and unpacks here.
  void ship(const Manifest& manifest, const Target& target) const {
    const Sandbox build_machine;
    const WarmReport report = Engine(build_machine.options()).warm(manifest, {.targets = {target}});
    std::vector<Key> keys;
    for (const auto& item : report.items) {
      if (item.failure) FAIL(item.failure->what());
      keys.push_back(item.key);
    }
    Cache(build_machine.options()).pack(path() / "kernels.bundle", keys);
    Cache(options()).unpack(path() / "kernels.bundle");
  }
};

TEST_CASE_METHOD(FreezeFixture, "a frozen engine serves what is cached, and names what is not", "[freeze]") {
  Engine earlier(options());
  marked(earlier, 1).compile(hopper);
  Engine engine(options());
  engine.freeze();
  CHECK(marked(engine, 1).compile(hopper).outcome == Outcome::disk);
  const Error error = refusal_of([&] { marked(engine, 2).compile(hopper); });
  CHECK(error.code() == Errc::frozen);
  CHECK_THAT(error.what(), ContainsSubstring("mark<n=2 base=7000> for sm_90"));
  CHECK(engine.counters().compiles == 0);
}

TEST_CASE_METHOD(FreezeFixture, "freezing names every missing or damaged binary at once", "[freeze]") {
  const WarmReport warmed = Engine(options()).warm(manifest_of(R"({"n": [1, 2]})"), {.targets = {hopper}});
  const std::string name = warmed.items.at(1).key.hex();
  fs::resize_file(cache_dir() / "oncejit-v1/entries" / name.substr(0, 2) / name, 100);
  Engine engine(options());
  const Error error = refusal_of([&] { engine.freeze(manifest_of(R"({"n": [1, 2, 3]})"), {hopper}); });
  CHECK(error.code() == Errc::frozen);
  CHECK_THAT(error.what(), ContainsSubstring("2 of the manifest's 3") && ContainsSubstring("mark<n=2 ") &&
                               ContainsSubstring("mark<n=3 ") && !ContainsSubstring("mark<n=1 "));
  CHECK(refusal_of([&] { marked(engine, 4).compile(hopper); }).code() == Errc::frozen);
  CHECK(engine.counters().compiles == 0);
}

TEST_CASE_METHOD(FreezeFixture, "once frozen, no launch needs the cache or the manifest's copy of a template",
                 "[freeze]") {
  const std::string how = GENERATE("call", "variable with a manifest", "variable with a bundle");
  CAPTURE(how);
  const Manifest manifest = manifest_of(R"({"n": 1})");
  const bool bundle = how.ends_with("bundle");
  if (bundle) ship(manifest, Target("emu32"));
  if (!bundle) Engine(options()).warm(manifest);

  const ScopedVariable variable("ONCEJIT_FROZEN", bundle ? "1" : manifest_file().c_str());
  Options deployed = options();
  if (how != "call") deployed.frozen.reset();
  Engine engine(deployed);
  if (how == "call") engine.freeze(manifest);
  fs::remove_all(path());
  const Template elsewhere = engine.load(write("srv/renamed.cu", mark_source));
  CHECK(mark_of(engine, elsewhere.specialize({{"n", 1}})) == 7001);
  CHECK(refusal_of([&] { elsewhere.specialize({{"n", 2}}).prepare(); }).code() == Errc::frozen);
}

TEST_CASE_METHOD(FreezeFixture, "a manifest's variants are no storm, and are told apart by their options",
                 "[freeze]") {
  Manifest manifest = manifest_of(R"({"n": 1})");
  const auto variant = [](int width) {
    return TemplateOptions{.compiler_options = {base::format("-DWIDTH={}", width)}};
  };
  manifest.templates.resize(10, manifest.templates[0]);
  for (int width = 0; width < 10; ++width) manifest.templates[width].options = variant(width);
  Options strict = options();
  strict.strict = true;
  CHECK_THAT(refusal_of([&] { Engine(strict).freeze(manifest, {hopper}); }).what(),
             ContainsSubstring("mark<n=1 base=7000> -DWIDTH=9 for sm_90"));
  CHECK(Engine(strict).warm(manifest, {.targets = {hopper}}).count(Outcome::compiled) == 10);

  Engine engine(strict);
  engine.freeze(manifest, {hopper});
  const auto load = [&](int width) { return engine.load_source("own_copy", mark_source, variant(width)); };
  for (int width = 0; width < 10; ++width) load(width).specialize({{"n", 1}}).compile(hopper);
  CHECK(events(Event::Kind::storm).empty());
  for (int width = 10; width < 17; ++width) load(width);
  CHECK(refusal_of([&] { load(17); }).code() == Errc::storm);
}

TEST_CASE_METHOD(FreezeFixture, "a process told to freeze with an unwarmed manifest stops at its start",
                 "[freeze]") {
  std::ignore = manifest_of(R"({"n": 2})");
  const auto run_with = [&](const std::string& frozen) {
    return run_deployed({"launch", path() / "mark.cu"},
                        {{"ONCEJIT_EMULATE", "32"}, {"ONCEJIT_FROZEN", frozen}});
  };
  CHECK_THAT(run_with(manifest_file()).errors, ContainsSubstring("mark<n=2 base=7000> for emu32"));
  CHECK_THAT(run_with("ture").errors, ContainsSubstring("ONCEJIT_FROZEN: 'ture' is not one of"));
}

TEST_CASE_METHOD(FreezeFixture, "freezing with no GPU and no target says where to name one", "[freeze]") {
  if (has_gpu()) SKIP("needs a machine without a GPU");
  std::ignore = manifest_of(R"({"n": 2})");
  CHECK_THAT(run_deployed({"launch", path() / "mark.cu"}, {{"ONCEJIT_FROZEN", manifest_file()}}).errors,
             ContainsSubstring(R"(add "targets": ["sm_90"])"));
}

TEST_CASE_METHOD(FreezeFixture, "a process whose kernels are all on disk never loads a compiler",
                 "[bundle]") {
  const std::vector<std::string> fetch{"fetch", write("mark.cu", mark_source), "sm_90"};
  CHECK(run_deployed(fetch, {}).output == "compiled, compiler loaded");
  CHECK(run_deployed(fetch, {}).output == "disk, no compiler");
}

TEST_CASE_METHOD(FreezeFixture,
                 "a bundle serves a machine with no compiler or another, and no vendor's headers",
                 "[bundle]") {
  const Manifest manifest = manifest_of(R"({"n": 1})");
  const auto file = write(
      "mark.cu", "#include <cuda_bf16.h>\n__device__ __nv_bfloat16 unused;\n" + std::string(mark_source));
  // A compiler is known by its build id, so any program passes for another until it is loaded.
  const fs::path nvrtc = GENERATE(false, true) ? build_dir() / "oncejit_deployed" : path() / "absent.so";
  const auto fetch = [&] { return run_deployed({"fetch", file, "sm_90"}, {{"ONCEJIT_NVRTC", nvrtc}}); };
  CHECK(fetch().status == 1);
  ship(manifest, hopper);
  CHECK(fetch().output == "disk, no compiler");
}

TEST_CASE_METHOD(FreezeFixture, "with no compiler, a refusal says how the request differs from the bundle",
                 "[bundle]") {
  ship(manifest_of(R"({"n": 1})"), hopper);
  Engine warmer(options());
  warmer.load_source("not_packed", mark_source).specialize({{"n", 3}}).compile(hopper);
  Options production = options();
  production.nvrtc = path() / "absent.so";
  production.frozen = true;
  Engine engine(production);
  const auto refusal = [&](const char* name, std::string_view more, int n) {
    const Template loaded = engine.load_source(name, std::string(mark_source).append(more));
    return std::string(refusal_of([&] { loaded.specialize({{"n", n}}).compile(hopper); }).what());
  };
  CHECK_THAT(refusal("mark", "", 2), ContainsSubstring("(n changed from 1 to 2)"));
  CHECK_THAT(refusal("mark", "int edit();", 1), ContainsSubstring("(the template's text changed at line 6)"));
  CHECK_THAT(refusal("not_packed", "", 3),
             ContainsSubstring(" to none)") && ContainsSubstring("only bundles serve"));
}

TEST_CASE_METHOD(FreezeFixture, "a kernel from a bundle runs with no compiler, or one that would fail",
                 "[bundle]") {
  const auto other = write("other-c++", "#!/bin/sh\nexit 1\n");
  fs::permissions(other, fs::perms::owner_all);
  const fs::path compiler = GENERATE(false, true) ? other : path() / "absent-c++";
  ship(manifest_of(R"({"n": 1})"), Target("emu32"));
  const auto finished =
      run_deployed({"launch", path() / "mark.cu"}, {{"ONCEJIT_EMULATE", "32"}, {"ONCEJIT_CXX", compiler}});
  CHECK(finished.output == "7001, 0 compiles");
  CHECK(finished.errors.empty());
}

TEST_CASE_METHOD(FreezeFixture, "a bundle in a read-only folder serves without a warning", "[bundle]") {
  ship(manifest_of(R"({"n": 1})"), Target("emu32"));
  const ReadOnlyTree read_only(path());
  Forked user([&] {
    become_user(65534, 65534);
    {
      Engine engine(options());
      if (mark_of(engine, marked(engine, 1)) != 7001 || engine.counters().disk_hits != 1)
        return std::string("wrong");
    }
    return base::join(log_lines(), "\n");
  });
  CHECK(user.result().empty());
}

}  // namespace
}  // namespace oncejit::test
