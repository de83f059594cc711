// Real compiles through the engine, with no GPU.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/ops/rope.hpp>

#include "base/text.hpp"
#include "jit/compilers/compiler.hpp"
#include "support/sandbox.hpp"

using Catch::Matchers::ContainsSubstring;
using namespace oncejit;

namespace {

struct CompileFixture {
  Binary compile(const std::string& text, const std::string& target = "sm_90",
                 const TemplateOptions& options = {}) {
    test::require_compiler(Target(target).platform());
    const Template loaded =
        engine.load(sandbox.write("my kernels/k.cu", "#pragma oncejit kernel k\n" + text), options);
    return *loaded.specializations().at(0).compile(Target(target)).binary;
  }
  [[nodiscard]] std::string path(const std::string& name) const {
    return sandbox.path() / "my kernels" / name;
  }

  test::Sandbox sandbox;
  Engine engine{sandbox.options()};
};

std::string any_compiler() {
  const char* target = GENERATE("sm_90", "emu32", "gfx942");
  test::require_compiler(
      Target(target).platform());  // here, because a skip inside a CHECK counts as a failure
  return target;
}

/// `file(line)` from NVRTC, `file:line:` from the others.
auto names_place(const std::string& file, int line, const std::string& target) {
  return ContainsSubstring(target.starts_with("sm_") ? base::format("{}({})", file, line)
                                                     : base::format("{}:{}:", file, line));
}

std::uint64_t resource(const Binary& binary, std::string_view name) {
  for (const auto& [each, value] : binary.entry_points.at(0).resources) {
    if (each == name) return value;
  }
  throw std::out_of_range(std::string(name));
}

}  // namespace

TEST_CASE_METHOD(CompileFixture,
                 "rope compiles to machine code for every target, with 16-byte loads and no spills",
                 "[compile]") {
  const Target target(
      GENERATE("sm_80", "sm_90", "sm_100", "sm_120", "gfx90a", "gfx942:sramecc+:xnack-", "gfx1100"));
  test::require_compiler(target.platform());
  INFO(target.name());
  const bool nvidia = target.platform() == Platform::cuda;
  const ops::Rope rope(engine);
  for (const Kernel kernel :
       {rope.kernel(bf16, 128), rope.kernel(f16, 80, true), rope.kernel(f32, 64, true)}) {
    const Binary binary = *kernel.compile(target).binary;
    CHECK(binary.code.starts_with("\177ELF"));
    CHECK(static_cast<unsigned char>(binary.code.at(18)) == (nvidia ? 190 : 224));  // EM_CUDA, EM_AMDGPU
    CHECK_THAT(binary.listing, ContainsSubstring(nvidia                       ? "ld.global.v4"
                                                 : target.name() == "gfx1100" ? "_load_b128"
                                                                              : "_load_dwordx4"));
    CHECK(resource(binary, "registers") > 8);
    CHECK(resource(binary, "spill_bytes") == 0);
    CHECK(resource(binary, "stack_bytes") == 0);
  }
  CHECK(sandbox.log_lines().empty());
}

TEST_CASE_METHOD(CompileFixture, "a compiler's error names the user's file and line", "[compile]") {
  const std::string target = any_compiler();
  test::require_compiler(Target(target).platform());
  sandbox.write("my kernels/sub/bad.cuh", "#pragma once\n\n__device__ int f() { return undeclared_one; }\n");
  CHECK_THROWS_WITH(compile("#pragma oncejit specialize T: \\\n f16\n#include \\\n \"sub/bad.cuh\"\n"
                            "template <class T> __global__ void k() { undeclared_two(); }",
                            target),
                    ContainsSubstring("k<T=f16> for " + target + " does not compile") &&
                        names_place(path("sub/bad.cuh"), 3, target) && names_place(path("k.cu"), 6, target));
  CHECK_THROWS_WITH(compile("__global__ void misspelt() {}", target),
                    names_place(path("k.cu"), 1, target) && ContainsSubstring("A declared kernel must be"));
  CHECK(engine.counters().compile_failures == 2);
}

TEST_CASE_METHOD(CompileFixture, "a compiler's error quotes the line that it names", "[compile]") {
  const std::string target = any_compiler();
  sandbox.write("my kernels/bad.cuh", "#pragma once\n__device__ int f() { return one + 1; }\n");
  CHECK_THROWS_WITH(compile("#pragma oncejit specialize T: f16\n#include \"bad.cuh\"\n"
                            "template <class T> __global__ void k(T* x) { *x = two + 2; }",
                            target),
                    ContainsSubstring("return one + 1;") && ContainsSubstring("*x = two + 2;"));
}

TEST_CASE_METHOD(CompileFixture, "a template that ends too early is told so", "[compile]") {
  const std::string target = any_compiler();
  for (const char* text : {"__global__ void k() {", "__global__ void k() {}\nnamespace open {"}) {
    CHECK_THROWS_WITH(compile(text, target), ContainsSubstring(path("k.cu") + ": the file ends inside") &&
                                                 !ContainsSubstring("signature"));
  }
}

TEST_CASE_METHOD(CompileFixture, "a kernel that is no template cannot ignore its declarations", "[compile]") {
  const std::string target = any_compiler();
  CHECK_THROWS_WITH(compile("#pragma oncejit specialize BLOCK: 64\n#ifndef BLOCK\n#define BLOCK 128\n#endif\n"
                            "extern \"C\" __global__ void k(int* x) { *x = BLOCK; }",
                            target),
                    names_place(path("k.cu"), 1, target) && ContainsSubstring("defines no macro"));
}

TEST_CASE_METHOD(CompileFixture, "bf16 is the template's own type where it has one", "[compile]") {
  const std::string target = any_compiler();
  for (const auto& [before, type] : std::vector<std::pair<std::string, std::string>>{
           {"", "bf16*"},
           {"using namespace oncejit;", "bf16*"},
           {"struct Own { short bits; };\nusing bf16 = Own;", "struct of 2 bytes*"},
       }) {
    const Binary binary = compile(
        "#pragma oncejit specialize T: bf16\n" + before + "\ntemplate <class T> __global__ void k(T*) {}",
        target);
    CHECK(to_string(binary.entry_points.at(0).parameters.at(0)) == type);
  }
}

TEST_CASE_METHOD(CompileFixture, "half, INFINITY and NAN need no header", "[compile]") {
  const std::string target = any_compiler();
  const Binary binary = compile(R"(#pragma oncejit specialize T: half
constexpr float lowest = -INFINITY, unknown = NAN;
static_assert(lowest < -3.4e38F && unknown != unknown && sizeof INFINITY + sizeof NAN == 8);
template <class T> __global__ void k(T* x) { *x = lowest; })",
                                target);
  CHECK(binary.entry_points.at(0).parameters.at(0).size == 2);
}

TEST_CASE_METHOD(CompileFixture, "a macro that wraps __has_include gives the true answer or is refused",
                 "[compile]") {
  const std::string target = any_compiler();
  sandbox.write("my kernels/extra.h", "");
  const std::string before =
      "#define HAVE(x) __has_include(x)\n#define MY_HAS_INCLUDE(x) __has_include(x)\n__global__ void k() "
      "{}\n";
  CHECK_NOTHROW(compile(
      before + "#if !MY_HAS_INCLUDE(\"extra.h\") || MY_HAS_INCLUDE(<absent.h>)\n#error\n#endif", target));
  CHECK_NOTHROW(compile(
      before +
          "#define NO_HAS_INCLUDE(...) 0\n#if NO_HAS_INCLUDE(<a.h>)\n#error\n#endif\n"
          "#define SIZE(x) has_include(x) + has_include(\"\")\n"
          "constexpr int has_include(const char* text) { return *text; }\nstatic_assert(SIZE(\"a\") == 'a');",
      target));
  CHECK_THROWS_WITH(
      compile(before + "#if HAVE(\"extra.h\")\n#endif", target),
      names_place(path("k.cu"), 5, target) && ContainsSubstring("k.cu:2: HAVE: this macro would hide"));

  const auto by_alias = [&](const std::string& name, const std::string& test) {
    return compile(
        before + base::format("#define {0} {1}\n#if !{0}(\"extra.h\")\n#error\n#endif", name, test), target);
  };
  CHECK_NOTHROW(by_alias("ALSO_HAS_INCLUDE", "__has_include"));
  for (const char* test : {"__has_include", "MY_HAS_INCLUDE", "__has_include_next"})
    CHECK_THROWS_WITH(by_alias("EXISTS", test), ContainsSubstring("EXISTS: this macro would hide"));
}

TEST_CASE_METHOD(CompileFixture, "an include that would escape the key is refused where it is reached",
                 "[compile]") {
  const std::string target = any_compiler();
  test::require_compiler(Target(target).platform());
  const std::string outside = sandbox.write("outside.h", "");
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"#include \"" + outside + "\"", "an absolute path"},
           {"#include HEADER", "named by a macro"},
           {"#include_next <outside.h>", "#include_next would escape"},
           {"#if __has_include(HEADER)\n#endif", "named by a macro"},
           {"#if __has_include_next(<outside.h>)\n#endif", "__has_include_next would escape"},
           {"#include <vector>", "cannot find <vector>"},
           {"#include <cuda_fp1.h>", "the emulator has no vendor headers"},
       }) {
    const std::string before = base::format("#define HEADER \"{}\"\n__global__ void k() {{}}\n", outside);
    CHECK_THROWS_WITH(compile(before + line, target),
                      ContainsSubstring(message) && names_place(path("k.cu"), 4, target));
    CHECK_NOTHROW(compile(before + "#ifdef NEVER\n" + line + "\n#endif", target));
  }
}

TEST_CASE_METHOD(CompileFixture, "the clock, and options that name files or targets, are refused",
                 "[compile]") {
  CHECK_THROWS_WITH(compile("\n#define STAMP __TIME__"), ContainsSubstring(path("k.cu") + ":3: __TIME__"));
  for (const char* line :
       {R"(asm(".include \"a.s\"");)", R"(asm(".incbin\"a\"");)", R"x(asm(R"(.include "a.s")");)x"})
    CHECK_THROWS_WITH(compile(line), ContainsSubstring(path("k.cu") + ":2: the assembler's .inc"));
  for (const char* option : {"-I/tmp", "--pre-include=a.h", "-arch=sm_80", "@file", "--maxrregcount=x", "-D",
                             "-DA=__DATE__", "-DA=1 -DB=2", "-DA=1 --use_fast_math", "-DA\n#"}) {
    CHECK_THROWS_WITH(compile("", "sm_90", {.compiler_options = {option}}), ContainsSubstring(option));
  }
  CHECK(engine.counters().compiles == 0);
  CHECK_NOTHROW(
      compile("// never write .include \"x\"\nconst char* name = \"a.include\";\n__global__ void k() {}"));
}

TEST_CASE_METHOD(CompileFixture,
                 "a linked header has its link's neighbours, and #pragma once still lets it in once",
                 "[compile]") {
  const std::string target = any_compiler();
  const std::string once = GENERATE("#pragma once", "_Pragma(\"once\")");
  const auto header = sandbox.write("common/impl.h", once +
                                                         "\n#include \"config.h\"\nstruct Impl {};\n"
                                                         "static_assert(__LINE__ == 4);\n");
  for (const std::string folder : {"1", "2"}) {
    sandbox.write("my kernels/" + folder + "/config.h", "constexpr int value = " + folder + ";\n");
    std::filesystem::create_symlink(header, path(folder + "/impl.h"));
  }
  const std::string text = R"(#ifdef FIRST
#include "1/impl.h"
#endif
#include "2/impl.h"
#include "1/../1/impl.h"
static_assert(value == WANTED);
__global__ void k() {})";
  CHECK_NOTHROW(compile(text, target, {.compiler_options = {"-DWANTED=2"}}));
  CHECK_NOTHROW(compile(text, target, {.compiler_options = {"-DWANTED=1", "-DFIRST"}}));
}

TEST_CASE_METHOD(CompileFixture, "a header in the working folder is not seen", "[compile]") {
  sandbox.write("here/stray.h", "");
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(sandbox.path() / "here");
  CHECK_THROWS_WITH(compile("#include \"stray.h\"\n__global__ void k() {}"),
                    ContainsSubstring("cannot find \"stray.h\""));
  std::filesystem::current_path(before);
}

TEST_CASE_METHOD(CompileFixture, "headers of one name stay apart, and two spellings of one header are one",
                 "[compile]") {
  sandbox.write("my kernels/a/config.h", "#pragma once\n#include \"../common.h\"\n#include \"value.h\"\n");
  sandbox.write("my kernels/b/config.h", "#pragma once\n#include \"../common.h\"\n#include \"value.h\"\n");
  sandbox.write("my kernels/a/value.h", "#pragma once\n#include \"config.h\"\nconstexpr int a = 1;\n");
  sandbox.write("my kernels/b/value.h", "#pragma once\nconstexpr int b = 2;\n");
  sandbox.write("my kernels/common.h", "#pragma once\nstruct Once {};\n");
  const Binary binary = compile(
      "#include \"a/config.h\"\n#include \"b/config.h\"\n#include \"./common.h\"\n"
      "static_assert(a + b == 3);\n__global__ void k(Once) {}",
      any_compiler());
  CHECK(binary.sources.size() == 6);
}

TEST_CASE_METHOD(CompileFixture,
                 "a library may name a header by a macro, and every header that it could name is hashed",
                 "[compile]") {
  const std::string target = any_compiler();
  sandbox.write(
      "lib/pick.h",
      "#include <config.h>\n#ifndef HEADER\n#define HEADER <ROOT/impl.h>\n#endif\n#include HEADER\n");
  sandbox.write("lib/config.h", "#ifdef FAST\n#define ROOT sys/fast\n#else\n#define ROOT sys/slow\n#endif\n");
  sandbox.write("lib/sys/fast/impl.h", "constexpr int speed = 2;\n");
  const std::string slow = sandbox.write("lib/sys/slow/impl.h", "constexpr int speed = 1;\n");
  const std::string text = "#include <pick.h>\nstatic_assert(speed == 2);\n__global__ void k() {}";
  CHECK(compile(text, target, {{sandbox.path() / "lib"}, {"-DFAST"}}).sources.size() == 5);
  CHECK_THROWS_WITH(compile(text, target, {{sandbox.path() / "lib"}, {"-DHEADER=\"" + slow + "\""}}),
                    ContainsSubstring("named by a macro"));
}

TEST_CASE_METHOD(CompileFixture, "the vendor's headers and CUB work, found or named as include folders",
                 "[compile]") {
  test::require_compiler(Platform::cuda);
  TemplateOptions options;
  if (GENERATE(false, true))
    options.include_dirs = jit::find_nvrtc(engine.compiler(Platform::cuda).file)->toolchain().include_dirs;
  const Binary binary = compile(R"(#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cub/block/block_reduce.cuh>
__global__ void k(__half* out, const __nv_bfloat16* in) {
  using Reduce = cub::BlockReduce<float, 128>;
  __shared__ Reduce::TempStorage storage;
  *out = __float2half(Reduce(storage).Sum(__bfloat162float(in[threadIdx.x])));
})",
                                "sm_90", options);
  CHECK_THAT(binary.listing, ContainsSubstring("shfl.sync"));
  CHECK(resource(binary, "shared_bytes") > 0);
  CHECK(to_string(binary.entry_points[0].parameters.at(0)) == "f16*");
  CHECK(to_string(binary.entry_points[0].parameters.at(1)) == "const bf16*");
}

TEST_CASE_METHOD(CompileFixture, "HIP's __half is recorded as f16", "[compile]") {
  test::require_compiler(Platform::hip);
  const Binary binary = compile("__global__ void k(__half*) {}", "gfx942");
  CHECK(to_string(binary.entry_points[0].parameters.at(0)) == "f16*");
}

TEST_CASE_METHOD(CompileFixture, "every compiler records the same parameter types", "[compile]") {
  const Binary binary = compile(R"(#pragma oncejit specialize T: bf16
struct Opaque;
struct Triple { double values[3]; };
enum class Mode : short { a };
template <class T> struct Wider { using type = float; };
#define Type oops
#define size oops
template <class T>
__global__ void k(T* __restrict__, const volatile T*, typename Wider<T>::type, const void*, Opaque*, Triple, Triple*, Mode,
                  bool, unsigned long, int**, T) {})",
                                any_compiler());
  std::vector<std::string> types;
  for (const auto& type : binary.entry_points.at(0).parameters) types.push_back(to_string(type));
  CHECK(
      base::join(types, ", ") ==
      "bf16*, const bf16*, f32, const void*, void*, struct of 24 bytes, struct of 24 bytes*, i16, bool, u64, "
      "struct of 8 bytes*, bf16");
}

TEST_CASE_METHOD(CompileFixture, "an unknown target is an error that lists known ones", "[compile]") {
  for (const char* name : {"", "sm90", "SM_90", "sm_9", "compute_90", "h100", "gfx", "emu16"}) {
    CHECK_THROWS_WITH(Target(name), ContainsSubstring("sm_90") && ContainsSubstring("gfx942"));
  }
  for (const char* name : {"sm_91", "sm_80a", "sm_090", "sm_30"}) {
    CHECK_THROWS_WITH(compile("__global__ void k() {}", name),
                      ContainsSubstring("it knows") && ContainsSubstring("sm_90"));
  }
}

TEST_CASE_METHOD(CompileFixture, "every compiler takes the options that restate a default", "[compile]") {
  const std::string target = any_compiler();
  CHECK_NOTHROW(
      compile("__global__ void k() {}", target,
              {.compiler_options = {"--fmad=true", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"}}));
}

TEST_CASE_METHOD(CompileFixture, "options reach the compiler", "[compile]") {
  const std::string text = "__global__ void k(float* x) { *x = sinf(*x) * FACTOR; }";
  CHECK_THAT(
      compile(text, "sm_90", {.compiler_options = {"-DFACTOR=2", "-use_fast_math", "-lineinfo"}}).listing,
      ContainsSubstring("sin.approx") && ContainsSubstring(".loc"));
  CHECK_THAT(
      compile(text, "sm_90", {.compiler_options = {"-DFACTOR=3", "--use_fast_math", "--ftz=false"}}).listing,
      ContainsSubstring("sin.approx") && !ContainsSubstring("mul.ftz"));
  CHECK_THAT(
      compile(text, "sm_90", {.compiler_options = {"-DFACTOR=2", "--arch-specific", "--std=c++17"}}).listing,
      !ContainsSubstring("sin.approx") && ContainsSubstring(".target sm_90a"));
}

TEST_CASE_METHOD(CompileFixture, "fast math on AMD still tests for infinity", "[compile]") {
  test::require_compiler(Platform::hip);
  const Binary binary = compile("__global__ void k(float* x) { *x = isinf(x[1]) ? 0 : x[2] / x[3]; }",
                                "gfx942", {.compiler_options = {"--use_fast_math"}});
  CHECK_THAT(binary.listing, ContainsSubstring("v_cmp_") && !ContainsSubstring("v_div_scale"));
}

TEST_CASE_METHOD(CompileFixture, "a compile that lacks an expected instruction is an error", "[compile]") {
  const auto [target, instruction] =
      GENERATE(table<std::string, std::string>({{"sm_90", "sqrt."}, {"gfx942", "v_sqrt"}}));
  test::require_compiler(Target(target).platform());
  const auto expecting = [&, target = target](const std::string& subject) {
    return compile(
        base::format("#pragma oncejit kernel root\n#pragma oncejit expect {}\n", subject) +
            "__global__ void k(float* x) { *x += 1; }\n__global__ void root(float* x) { *x = sqrtf(*x); }",
        target);
  };
  CHECK_NOTHROW(expecting(target + ": " + instruction));
  CHECK_NOTHROW(expecting(target + " root: " + instruction));
  CHECK_NOTHROW(expecting("sm_80 gfx90a: absent"));
  CHECK_THROWS_WITH(expecting(target + " k: " + instruction),
                    ContainsSubstring(path("k.cu") + ":3: " + instruction + " is expected"));
  CHECK_THROWS_WITH(expecting(target + ": root"), ContainsSubstring("root is expected"));
}

TEST_CASE_METHOD(CompileFixture, "what is expected of sm_90a is checked under --arch-specific", "[compile]") {
  const std::string text = "#pragma oncejit expect sm_90a: wgmma\n__global__ void k() {}";
  test::require_compiler(Platform::cuda);
  CHECK_NOTHROW(compile(text));
  CHECK_THROWS_WITH(compile(text, "sm_90", {.compiler_options = {"--arch-specific"}}),
                    ContainsSubstring("wgmma is expected"));
  CHECK_THROWS_WITH(compile("#pragma oncejit expect sm_100f: tcgen05\n__global__ void k() {}", "sm_100a"),
                    ContainsSubstring("tcgen05 is expected"));
  CHECK(sandbox.log_lines().empty());
}

TEST_CASE_METHOD(CompileFixture, "an expectation of a misspelt target gets a warning", "[compile]") {
  const auto [target, misspelt] =
      GENERATE(table<std::string, std::string>({{"sm_90", "sm_09"}, {"gfx942", "gfx924"}}));
  compile("#pragma oncejit expect sm_80 sm_09 gfx90a gfx924: absent\n__global__ void k() {}", target);
  const auto lines = sandbox.log_lines();
  REQUIRE(lines.size() == 1);
  CHECK_THAT(lines[0], ContainsSubstring(path("k.cu") + ":2: warning: this compiler knows no " + misspelt));
  CHECK(lines[0].find("warning") == lines[0].rfind("warning"));
}

TEST_CASE_METHOD(CompileFixture, "the prelude's matrices name what gfx908 lacks", "[compile]") {
  test::require_compiler(Platform::hip);
  CHECK_THROWS_WITH(compile("#include <oncejit/matrix.cuh>\n__global__ void k() {}", "gfx908"),
                    ContainsSubstring("needs the matrix instructions"));
}
