// What does and does not cost a compile. Each step is a new engine on one folder, as after a restart, and
// each count is of real NVRTC compiles.
#include <elf.h>

#include <fstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.hpp"
#include "jit/compilers/elf.hpp"
#include "jit/source/source_tree.hpp"
#include "support/sandbox.hpp"
#include "support/scoped_variable.hpp"

using Catch::Matchers::ContainsSubstring;
using namespace oncejit;
namespace fs = std::filesystem;

namespace {

constexpr std::string_view fill_source = R"(#include "outer.cuh"
#pragma oncejit kernel fill
#pragma oncejit specialize T: f32 i32
#pragma oncejit specialize width: 1 2
template <class T, int width> __global__ void fill(T* out) { out[0] = VALUE * width; }
)";

struct KeysFixture {
  KeysFixture() {
    test::require_compiler(Platform::cuda);
    sandbox.write("a/fill.cu", fill_source);
    sandbox.write("a/outer.cuh", "#pragma once\n#include <detail/inner.cuh>\n");
    sandbox.write("late/detail/inner.cuh", "#define VALUE 7\n");
    options.include_dirs = {sandbox.path() / "early", sandbox.path() / "late"};
  }

  /// "hit", or the reason for the compile.
  std::string ask(const fs::path& file = "a/fill.cu",
                  const Settings& settings = {{"T", "f32"}, {"width", "1"}}) {
    Options engine_options = sandbox.options();
    engine_options.nvrtc = nvrtc;
    Engine engine(engine_options);
    last =
        engine.load(sandbox.path() / file, options).specialize_text(settings).compile(Target(target)).binary;
    const Counters counters = engine.counters();
    REQUIRE(counters.compiles + counters.disk_hits == 1);
    return counters.compiles == 0 ? "hit" : std::string(name_of(last->record.why.reason));
  }

  int run(const Template& fill, Engine& engine) {
    const Buffer out = engine.allocate(i32, 1);
    fill.specialize({{"T", i32}, {"width", 1}}).launch({}, out);
    return out.read<int>()[0];
  }

  test::Sandbox sandbox;
  TemplateOptions options;
  std::string target = "sm_90";
  std::optional<fs::path> nvrtc;
  std::shared_ptr<const Binary> last;
};

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace

TEST_CASE_METHOD(KeysFixture, "new lengths, grids and alignments of a user's kernel do not compile",
                 "[keys]") {
  Engine engine(sandbox.options());
  const Template scale = engine.load_source("scale", test::scale_source);
  const Buffer data = engine.upload(std::vector<float>(1000, 1));
  for (const int count : {1, 16, 17, 999}) {
    for (const int offset : {0, 1}) {
      float* const start = static_cast<float*>(data.data()) + offset;
      scale.specialize({{"T", f32}})
          .launch({.grid = (count + 127) / 128, .block = 128}, start, start, 2.0F, count);
    }
  }
  CHECK(engine.counters().compiles == 1);
  CHECK(engine.counters().memory_hits == 7);
  CHECK(data.read<float>()[999] == 2);
}

TEST_CASE_METHOD(KeysFixture, "a shape that is put into the key does compile each time", "[keys]") {
  for (const int length : {1, 16, 17}) {
    options.compiler_options = {base::format("-DSEQ_LEN={}", length)};
    CHECK(ask() != "hit");
  }
}

TEST_CASE_METHOD(KeysFixture, "each input that can change the binary compiles once, with that reason",
                 "[keys]") {
  CHECK(ask() == "first_use");
  CHECK(ask() == "hit");
  CHECK(ask("a/fill.cu", {{"T", "f32"}, {"width", "2"}}) == "parameter");

  sandbox.write("a/fill.cu", replaced(std::string(fill_source), "VALUE * width", "VALUE + width"));
  CHECK(ask() == "source");
  sandbox.write("late/detail/inner.cuh", "#define VALUE 8\n");
  CHECK(ask() == "header");
  CHECK_THAT(last->record.why.text, ContainsSubstring("detail/inner.cuh"));
  options.compiler_options = {"--use_fast_math"};
  CHECK(ask() == "options");
  target = "sm_80";
  CHECK(ask() == "target");
  CHECK(ask() == "hit");
}

TEST_CASE_METHOD(KeysFixture, "a patch release of the compiler compiles, and a moved one does not",
                 "[keys]") {
  CHECK(ask() == "first_use");
  const fs::path installed = Engine(sandbox.options()).compiler(Platform::cuda).file;
  fs::create_directories(sandbox.path() / "moved");
  for (const auto& file : fs::directory_iterator(installed.parent_path())) {
    const auto name = file.path().filename();
    if (name.native().starts_with("libnvrtc-builtins.so"))
      fs::create_symlink(file, sandbox.path() / "moved" / name);
  }
  nvrtc = sandbox.path() / "moved" / installed.filename();
  fs::copy_file(installed, *nvrtc);
  CHECK(ask() == "hit");

  // A patch release has the same version and another build id.
  std::fstream library(*nvrtc, std::ios::in | std::ios::out | std::ios::binary);
  std::string head(4096, '\0');
  library.read(head.data(), static_cast<std::streamsize>(head.size()));
  const auto note = head.find(std::string_view("\3\0\0\0GNU\0", 8));
  REQUIRE(note != std::string::npos);
  library.seekp(static_cast<std::streamoff>(note + 8)).put(static_cast<char>(~head[note + 8])).flush();
  REQUIRE(jit::build_id(*nvrtc) != jit::build_id(installed));
  CHECK(ask() == "compiler");

  // NVRTC 12.0's wheel has a note segment that points at other bytes.
  const auto patched = jit::build_id(*nvrtc);
  const auto segment = head.find(std::string_view("\4\0\0\0\4\0\0\0", 8));  // PT_NOTE, readable
  REQUIRE(segment < note);
  library.seekp(static_cast<std::streamoff>(segment + 8)).write("\0\0\0\0", 4).flush();
  CHECK(jit::build_id(*nvrtc) == patched);
}

TEST_CASE_METHOD(KeysFixture, "a new header that shadows the old one compiles", "[keys]") {
  CHECK(ask() == "first_use");
  sandbox.write("early/detail/inner.cuh", "#define VALUE 9\n");
  CHECK(ask() == "header");
  Engine engine(sandbox.options());
  CHECK(run(engine.load(sandbox.path() / "a/fill.cu", options), engine) == 9);
}

TEST_CASE_METHOD(KeysFixture, "a vendor's header sees only those of the user's that the digest covers",
                 "[keys]") {
  sandbox.write("vendor/vendor.h", "#include <config.h>\n");
  sandbox.write("vendor/config.h", "theirs\n");
  // The digest's part, and all that the compiler gets.
  const auto with_own = [&](const std::string& first_lines, std::string_view config) {
    sandbox.write("early/config.h", config);
    jit::SourceTree tree({"k.cu", first_lines + "#include <vendor.h>\n"}, {}, options, {});
    tree.add_vendor_headers({sandbox.path() / "vendor"});
    std::string text;
    for (const auto& file : tree.flattened()) text += file.text;
    return std::pair(tree.hash(), text);
  };
  CHECK(with_own("", "first") == with_own("", "second"));
  CHECK_THAT(with_own("", "first").second, ContainsSubstring("theirs"));

  const std::string named = "#if 0\n#include <config.h>\n#endif\n";
  CHECK(with_own(named, "first").first != with_own(named, "second").first);
  CHECK_THAT(with_own(named, "first").second, ContainsSubstring("first") && !ContainsSubstring("theirs"));
}

TEST_CASE_METHOD(KeysFixture, "a variable that changes NVRTC's code compiles, and may not change midway",
                 "[keys]") {
  CHECK(ask() == "first_use");
  Engine earlier(sandbox.options());
  std::ignore = earlier.compiler(Platform::cuda);
  const test::ScopedVariable optimizer("NV_NVVM_VERSION", "nvvm-latest");
  CHECK(ask() == "compiler");
  CHECK_THROWS_WITH(
      earlier.load_source("scale", test::scale_source).specialize({{"T", f32}}).compile(Target(target)),
      ContainsSubstring("environment changed"));
}

TEST_CASE_METHOD(KeysFixture, "a header that appears for __has_include compiles", "[keys]") {
  sandbox.write("a/outer.cuh",
                "#if __has_include(\"extra.cuh\")\n#define VALUE 1\n#else\n#define VALUE 2\n#endif\n");
  Engine engine(sandbox.options());
  CHECK(ask() == "first_use");
  CHECK(run(engine.load(sandbox.path() / "a/fill.cu"), engine) == 2);
  const std::string without = last->code;
  sandbox.write("a/extra.cuh", "");
  CHECK(ask() == "header");
  CHECK(last->code != without);
  CHECK(run(engine.load(sandbox.path() / "a/fill.cu"), engine) == 1);
}

TEST_CASE_METHOD(KeysFixture, "touching, copying, renaming and reordering do not compile", "[keys]") {
  CHECK(ask() == "first_use");
  fs::last_write_time(sandbox.path() / "a/outer.cuh",
                      fs::file_time_type::clock::now() + std::chrono::hours(1));
  CHECK(ask() == "hit");
  CHECK(ask("a/fill.cu", {{"width", "0x1"}, {"T", "float"}}) == "hit");

  fs::copy(sandbox.path() / "a", sandbox.path() / "déjà vu");
  fs::rename(sandbox.path() / "déjà vu/fill.cu", sandbox.path() / "déjà vu/copy of fill.cu");
  fs::rename(sandbox.path() / "late", sandbox.path() / "elsewhere");
  options.include_dirs = {sandbox.path() / "elsewhere"};
  CHECK(ask("déjà vu/copy of fill.cu") == "hit");
}

TEST_CASE_METHOD(KeysFixture, "another user's or container's cache is a hit, and holds none of its paths",
                 "[keys]") {
  sandbox.write("late/detail/inner.cuh", "#define VALUE (assert(out != nullptr), 7)\n");
  CHECK(ask() == "first_use");
  CHECK(last->code.find("out != nullptr") != std::string::npos);
  for (const auto& file : fs::recursive_directory_iterator(sandbox.cache_dir())) {
    if (file.is_regular_file())
      CHECK(base::read_file(file, 1U << 30U).find(sandbox.path().native()) == std::string::npos);
  }

  KeysFixture other;
  other.sandbox.write("late/detail/inner.cuh", "#define VALUE (assert(out != nullptr), 7)\n");
  fs::copy(sandbox.cache_dir(), other.sandbox.cache_dir(), fs::copy_options::recursive);
  const test::ScopedVariable home("HOME", "/nonexistent");
  const test::ScopedVariable user("USER", "somebody");
  CHECK(other.ask() == "hit");
}

TEST_CASE_METHOD(KeysFixture, "an entry holds what was hashed when a header is edited during the compile",
                 "[keys]") {
  Options editing = sandbox.options();
  editing.on_event = [&](const Event& event) {
    if (event.kind == Event::Kind::compile_started)
      sandbox.write("late/detail/inner.cuh", "#define VALUE 8\n");
  };
  Engine first(editing);
  CHECK(run(first.load(sandbox.path() / "a/fill.cu", options), first) == 7);

  Engine second(sandbox.options());
  CHECK(run(second.load(sandbox.path() / "a/fill.cu", options), second) == 8);
  sandbox.write("late/detail/inner.cuh", "#define VALUE 7\n");
  CHECK(run(second.load(sandbox.path() / "a/fill.cu", options), second) == 7);
  CHECK(second.counters().compiles == 1);
  CHECK(second.counters().disk_hits == 1);
}

TEST_CASE_METHOD(KeysFixture, "templates of one name, in one engine or two, keep their own binaries",
                 "[keys]") {
  sandbox.write("b/fill.cu", fill_source);
  sandbox.write("b/outer.cuh", "#define VALUE 11\n");
  Engine one(sandbox.options());
  Engine two(sandbox.options());
  for (Engine* engine : {&one, &two}) {
    CHECK(run(engine->load(sandbox.path() / "a/fill.cu", options), *engine) == 7);
    CHECK(run(engine->load(sandbox.path() / "b/fill.cu"), *engine) == 11);
  }
  CHECK(one.counters().compiles == 2);
  CHECK(two.counters().compiles == 0);
}

TEST_CASE_METHOD(KeysFixture, "a template saved or typed another way is the clean one", "[keys]") {
  const std::string clean(fill_source);
  CHECK(ask() == "first_use");
  for (const std::string& text :
       {replaced(clean, "\n", "\r\n"), replaced(clean, "\n", "\r"), "\xef\xbb\xbf" + clean,
        clean.substr(0, clean.size() - 1), clean + "\n\n", replaced(clean, "#pragma", " \t#pragma"),
        replaced(clean, "pragma oncejit specialize ", "\tpragma\toncejit\tspecialize\t"),
        replaced(clean, ": 1 2", " : 1, 2,"), replaced(clean, ": 1 2", ": 1..2"),
        replaced(clean, ": 1 2", ": 1 /* 3 */ 2  // 4")}) {
    INFO(text);
    sandbox.write("a/fill.cu", text);
    CHECK(ask() == "hit");
  }

  // A continued line moves the code after it, which `__LINE__` can see. It is read alike all the same.
  sandbox.write("a/fill.cu", replaced(clean, ": 1 2", ": 1 \\ \r\n    2"));
  Engine engine(sandbox.options());
  const Template continued = engine.load(sandbox.path() / "a/fill.cu", options);
  CHECK(continued.parameters().at(1).values == std::vector<std::string>{"1", "2"});
  CHECK(run(continued, engine) == 7);
}

TEST_CASE_METHOD(KeysFixture, "an entry holds its template under its file's name, ready to load again",
                 "[keys]") {
  sandbox.write("a/my fill.cu", fill_source);
  CHECK(ask("a/my fill.cu") == "first_use");
  CHECK(last->sources.at(0).name == "my fill.cu");
  CHECK(last->sources.at(0).text == fill_source);
}

TEST_CASE_METHOD(KeysFixture, "a declaration or include inside a comment or a string is none", "[keys]") {
  sandbox.write("a/unused.cuh", "");
  sandbox.write("a/fill.cu", std::string(fill_source) + R"x(
// #pragma oncejit specialize seq_len: 1
// a comment that goes on \
#pragma oncejit specialize batch_size: 1
/* it's
#pragma oncejit kernel ghost
#include "unused.cuh"
*/
__device__ const char* text = R"raw(")
#pragma oncejit kernel ghost __TIME__
)raw";
__device__ const char* more = "\" /* \
#pragma oncejit kernel ghost";
__device__ int thousand = 1'000 + '"';
)x");
  CHECK(ask() == "first_use");
  CHECK(last->entry_points.size() == 1);
  CHECK(last->record.request.parameters.size() == 2);
  sandbox.write("a/unused.cuh", "changed");
  CHECK(ask() == "hit");
}
