#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <future>
#include <map>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "jit/compilers/compiler.hpp"
#include "jit/compilers/elf.hpp"
#include "jit/compilers/hiprtc_worker.hpp"
#include "jit/source/embedded.hpp"
#include "support/sandbox.hpp"
#include "support/scoped_variable.hpp"

namespace {

using namespace oncejit;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
namespace fs = std::filesystem;

std::unique_ptr<jit::Compiler> installed_hiprtc() {
  test::require_compiler(Platform::hip);
  return jit::find_hiprtc(Options().resolved().hiprtc.value_or(""));
}

jit::CompileJob job_of(std::string text, std::vector<std::string> kernels = {"fill"},
                       const char* target = "gfx942") {
  return {.target = Target(target), .main = {"main.cu", std::move(text)}, .kernels = std::move(kernels)};
}

constexpr const char* fill_kernel = "__global__ void fill(int* out) { *out = 1; }";

/// The message of the error that `action` must throw.
std::string refusal(Errc expected, auto action) {
  try {
    action();
  } catch (const Error& error) {
    CHECK(error.code() == expected);
    return error.what();
  }
  FAIL("nothing was thrown");
  return {};
}

std::uint64_t resource(const EntryPoint& kernel, const std::string& name) {
  return std::map(kernel.resources.begin(), kernel.resources.end()).at(name);
}

std::string flattened(std::string text) {
  for (auto at = text.find("#include <oncejit/"); at != std::string::npos;
       at = text.find("#include <oncejit/")) {
    text[text.find('>', at)] = '"';
    text.replace(at, std::strlen("#include <oncejit/"), "#include \"prelude_");
  }
  return text;
}

}  // namespace

TEST_CASE(
    "HIPRTC gives machine code for the architecture asked for, with each kernel's symbol and resources") {
  // The machine numbers are EF_AMDGPU_MACH in LLVM's "User Guide for AMDGPU Backend".
  const auto [target, machine, lanes] = GENERATE(table<const char*, unsigned, unsigned>(
      {{"gfx90a", 0x3f, 64}, {"gfx942:sramecc+:xnack-", 0x4c, 64}, {"gfx1100", 0x41, 32}}));
  const auto compiled =
      installed_hiprtc()->compile(job_of(R"(
      template <class T, int count> __global__ void reverse(T* values) {
        __shared__ T staged[count];
        staged[threadIdx.x] = values[threadIdx.x];
        __syncthreads();
        values[threadIdx.x] = staged[count - 1 - threadIdx.x];
      }
      extern "C" __global__ void plain() {})",
                                         {"reverse<float, 96>", "plain", "reverse<double, 8>"}, target));

  Elf64_Ehdr header{};
  REQUIRE(compiled.code.size() > sizeof header);
  std::memcpy(&header, compiled.code.data(), sizeof header);
  CHECK(header.e_machine == EM_AMDGPU);
  CHECK((header.e_flags & 0xff) == machine);
  CHECK(compiled.log.empty());

  REQUIRE(compiled.entry_points.size() == 3);
  CHECK(compiled.entry_points[0].symbol == "_Z7reverseIfLi96EEvPT_");
  CHECK(compiled.entry_points[1].symbol == "plain");
  CHECK(resource(compiled.entry_points[0], "shared_bytes") == 96 * sizeof(float));
  CHECK(resource(compiled.entry_points[2], "shared_bytes") == 8 * sizeof(double));
  CHECK(resource(compiled.entry_points[0], "warp_size") == lanes);
  CHECK(resource(compiled.entry_points[0], "registers") > 0);
  CHECK(resource(compiled.entry_points[0], "spill_bytes") == 0);
}

TEST_CASE("HIPRTC reports the spills of a kernel with more live values than registers") {
  const auto compiled = installed_hiprtc()->compile(job_of(R"(
      __global__ void fill(volatile float* values) {
        float held[160];
        _Pragma("unroll") for (int i = 0; i < 160; ++i) held[i] = values[i];
        _Pragma("unroll") for (int i = 0; i < 160; ++i) values[159 - i] = held[i];
      })"));
  // A block of 1,024 threads, the default bound, leaves each thread 128 registers.
  CHECK(resource(compiled.entry_points[0], "spill_bytes") >= (160 - 128) * sizeof(float));
}

TEST_CASE("HIPRTC's listing puts each instruction under its own kernel") {
  const auto compiled = installed_hiprtc()->compile(job_of(R"(
      using Four = float __attribute__((ext_vector_type(4)));
      extern "C" __global__ void matrix(Four* sum, float a, float b) {
        *sum = __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, *sum, 0, 0, 0);
      }
      extern "C" __global__ void nothing() {}
      extern "C" __attribute__((noinline)) __device__ Four outside(Four sum, float a) {
        return __builtin_amdgcn_mfma_f32_16x16x4f32(a, a, sum, 0, 0, 0);
      }
      extern "C" __global__ void pass_on(Four* sum, float a) { *sum = outside(*sum, a); })",
                                                           {"matrix", "nothing"}));
  CHECK(resource(compiled.entry_points[0], "matrix_instructions") == 1);
  CHECK(resource(compiled.entry_points[1], "matrix_instructions") == 0);
  const std::string& listing = compiled.listing;
  CHECK_THAT(listing, StartsWith("matrix:\n"));
  CHECK_THAT(listing.substr(0, listing.find("nothing:")), ContainsSubstring("  v_mfma_f32_16x16x4"));
  CHECK_THAT(listing, ContainsSubstring("nothing:\n  s_endpgm\noutside:\n"));
}

TEST_CASE("a worker process gives what HIPRTC gives in this one: code, warnings and refusals") {
  const auto compiler = jit::find_hiprtc_in_process(installed_hiprtc()->toolchain().file);
  const auto in_worker = [&](const jit::CompileJob& job) {
    return jit::compile_in_worker(compiler->toolchain(), job);
  };
  auto job =
      job_of("#include \"part.h\"\n__global__ void fill(int* out) { *out = VALUE; }", {"fill"}, "gfx90a");
  job.headers = {{"part.h", "#warning careful"}};
  job.options = {"-DVALUE=3"};
  const auto here = compiler->compile(job);
  const auto handler = std::signal(SIGCHLD, SIG_IGN);  // as many servers do
  jit::Compiled there;
  CHECK_NOTHROW(there = in_worker(job));
  (void)std::signal(SIGCHLD, handler);
  CHECK(there.code.starts_with("\177ELF"));
  CHECK((std::tie(there.code, there.listing, there.entry_points) ==
         std::tie(here.code, here.listing, here.entry_points)));
  CHECK_THAT(there.log, ContainsSubstring("part.h:1:2: warning: careful"));
  CHECK_THAT(refusal(Errc::compile_failed, [&] { in_worker(job_of("int x = missing;")); }),
             StartsWith("main.cu:1:9: error"));
  CHECK_THAT(refusal(Errc::invalid_argument, [&] { in_worker(job_of(fill_kernel, {"fill"}, "gfx999")); }),
             ContainsSubstring("does not know gfx999"));

  const test::ScopedVariable options("HIPRTC_COMPILE_OPTIONS_APPEND", "-O1");
  CHECK_THAT(refusal(Errc::io, [&] { in_worker(job); }), ContainsSubstring("have changed"));
}

TEST_CASE("a compile does not wait for one that HIPRTC is busy with") {
  const auto compiler = installed_hiprtc();
  const base::TemporaryDir dir;
  // The first includes a pipe. It has begun once that is open, and lasts until it is closed.
  const auto pipe = dir.path() / "held.h";
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  auto first = std::async(std::launch::async, [&] {
    return compiler->compile(job_of("#include \"" + pipe.string() + "\"\n" + fill_kernel));
  });
  base::File held(::open(pipe.c_str(), O_WRONLY | O_CLOEXEC));
  CHECK(compiler->compile(job_of(fill_kernel)).log.empty());
  held = base::File();
  CHECK(first.get().log.empty());
}

TEST_CASE("code that makes HIPRTC abort is a compile error") {
  const auto compiler = installed_hiprtc();
  const rlimit no_core_file{};
  ::setrlimit(RLIMIT_CORE, &no_core_file);
  const base::TemporaryDir dir;
  const test::ScopedVariable folder("TMPDIR", dir.path().c_str());
  const auto job = job_of(R"(typedef short Shorts __attribute__((ext_vector_type(4)));
      typedef float Floats __attribute__((ext_vector_type(4)));
      __global__ void fill(Floats* d, Shorts* a) { *d = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(*a, *a, *d, 0, 0, 0); })",
                          {"fill"}, "gfx908");
  CHECK_THAT(refusal(Errc::compile_failed, [&] { compiler->compile(job); }),
             ContainsSubstring("16x16x16bf16"));
  CHECK(fs::is_empty(dir.path()));
}

TEST_CASE("HIPRTC compiles the prelude without a warning, and the prelude knows the warp's width") {
  auto job = job_of(flattened(R"(#include <oncejit/device.cuh>
      using namespace oncejit;
      extern "C" { __device__ int lanes = warp_size; }
      template <class T> __global__ void everything(T* values, i64 count, Divisor divisor) {
        wait_for_previous_kernel();
        ONCEJIT_REQUIRE(count > 0, "no values");
        auto wide = convert<float>(load(values + divide(count, divisor).whole));
        wide[0] = block_reduce<128>(wide[1], Sum()) + warp_reduce(wide[2], Max()) + shuffle(count, lane_id());
        store(values, convert<T>(wide));
        release_next_kernel();
      })"),
                    {"everything<oncejit::f16>", "everything<oncejit::bf16>", "everything<float>"},
                    GENERATE("gfx90a", "gfx942", "gfx1100"));
  for (const auto& [name, text] : jit::embedded_files()) {
    if (fs::path(name).parent_path() != "oncejit") continue;
    job.headers.push_back({"prelude_" + fs::path(name).filename().string(), flattened(std::string(text))});
  }
  const auto compiled = installed_hiprtc()->compile(job);
  CHECK(compiled.log.empty());
  CHECK(jit::symbol_bytes(compiled.code, "lanes").value().front() ==
        static_cast<char>(resource(compiled.entry_points[0], "warp_size")));
}

TEST_CASE("HIPRTC keeps the initial bytes of a device variable that no kernel uses") {
  const auto compiled =
      installed_hiprtc()->compile(job_of(R"(
      struct Record { unsigned short first, second; };
      __device__ constexpr Record make() { return {0x0201, 0x0403}; }
      extern "C" { __device__ Record record = make(); }
      __global__ void fill() {})",
                                         {"fill"}, GENERATE("gfx90a", "gfx942", "gfx1100")));
  CHECK(jit::symbol_bytes(compiled.code, "record") == "\x01\x02\x03\x04");
}

TEST_CASE("HIPRTC gives the same bytes each time, on any thread, also for code that holds a file's name") {
  auto job = job_of(
      "#include \"named.h\"\n#include \"empty.h\"\n"
      "__global__ void fill(const char** out) { out[0] = __FILE__; out[1] = name(); }");
  job.headers = {{"named.h", "static __device__ const char* name() { return __FILE__; }"}, {"empty.h", ""}};
  const auto compiler = installed_hiprtc();
  auto other = std::async(std::launch::async, [&] { return compiler->compile(job); });
  const auto compiled = compiler->compile(job);
  CHECK((compiled.code == other.get().code));
  CHECK(compiled.code.find("named.h") != std::string::npos);
}

TEST_CASE("HIPRTC compiles C++20 unless the options name another standard") {
  const auto compiler = installed_hiprtc();
  auto job = job_of(std::string("static_assert(__cplusplus == YEAR);") + fill_kernel);
  job.options =
      GENERATE(values<std::vector<std::string>>({{"-DYEAR=202002"}, {"-DYEAR=201703", "-std=c++17"}}));
  CHECK_NOTHROW(compiler->compile(job));
}

TEST_CASE("HIPRTC's errors and warnings name the job's file and line") {
  const auto compiler = installed_hiprtc();
  auto job = job_of(std::string("#include \"part.h\"\n") + fill_kernel);
  job.headers = {{"part.h", "\n#warning careful"}};
  CHECK_THAT(compiler->compile(job).log, ContainsSubstring("\npart.h:2:2: warning: careful"));
  CHECK_THAT(refusal(Errc::compile_failed, [&] { compiler->compile(job_of("\n\nint x = missing;")); }),
             StartsWith("main.cu:3:9: error: use of undeclared identifier 'missing'"));
  CHECK_THAT(refusal(Errc::compile_failed,
                     [&] {
                       compiler->compile(
                           job_of(std::string("__device__ void helper() {}") + fill_kernel, {"helper"}));
                     }),
             ContainsSubstring("helper is not a kernel"));
  CHECK_THAT(refusal(Errc::compile_failed,
                     [&] { compiler->compile(job_of("__device__ void helper() {}", {"helper"})); }),
             ContainsSubstring("helper is not a kernel"));
}

TEST_CASE("an architecture that HIPRTC lacks is refused with a list of the known ones") {
  const auto compiler = installed_hiprtc();
  CHECK_THAT(
      refusal(Errc::invalid_argument, [&] { compiler->compile(job_of(fill_kernel, {"fill"}, "gfx999")); }),
      ContainsSubstring("does not know gfx999") && ContainsSubstring("gfx90a, "));
  CHECK_THAT(
      refusal(Errc::invalid_argument, [&] { compiler->compile(job_of(fill_kernel, {"fill"}, "gfx700")); }),
      ContainsSubstring("it knows gfx801, "));
}

TEST_CASE(
    "no header in the working directory, in CPATH or in the system takes the place of one given to HIPRTC") {
  const auto compiler = installed_hiprtc();
  const base::TemporaryDir dir;
  for (const char* name : {"part.h", "hiprtc_runtime.h"})
    base::write_file(dir.path() / name, "#error unhashed");
  const oncejit::test::ScopedVariable search_path("CPATH", dir.path().c_str());
  auto job = job_of("#include \"part.h\"\n#if __has_include(<stdio.h>)\n#error unhashed\n#endif");
  job.headers = {{"part.h", fill_kernel}};

  const auto before = fs::current_path();
  fs::current_path(dir.path());
  CHECK_NOTHROW(compiler->compile(job));
  CHECK(fs::equivalent(fs::current_path(), dir.path()));
  fs::current_path(before);
}

TEST_CASE("options that the environment gives HIPRTC cannot change the code under the same identity") {
  const auto compiler = installed_hiprtc();
  const auto in_process = [&] {
    jit::find_hiprtc_in_process(compiler->toolchain().file)->compile(job_of(fill_kernel));
  };
  in_process();
  const oncejit::test::ScopedVariable options("HIPRTC_COMPILE_OPTIONS_APPEND", "-O1");
  const auto later = installed_hiprtc();
  CHECK(later->toolchain().identity != compiler->toolchain().identity);
  CHECK_THAT(refusal(Errc::unavailable, [&] { compiler->compile(job_of(fill_kernel)); }),
             ContainsSubstring("HIPRTC_COMPILE_OPTIONS_APPEND='-O1'"));
  // A new worker reads the new value. The HIPRTC that this process has loaded would not.
  CHECK_NOTHROW(later->compile(job_of(fill_kernel)));
  CHECK_THAT(refusal(Errc::unavailable, in_process),
             ContainsSubstring("HIPRTC_COMPILE_OPTIONS_APPEND='-O1'"));
}

TEST_CASE("HIPRTC without a temporary folder says so, and does not blame the code") {
  const auto compiler = installed_hiprtc();
  const oncejit::test::ScopedVariable folder("TMPDIR", "/dev/null/none");
  CHECK_THAT(refusal(Errc::unavailable, [&] { compiler->compile(job_of(fill_kernel)); }),
             ContainsSubstring("TMPDIR"));
}

TEST_CASE(
    "HIPRTC's identity follows the content of its files, not their place, and is read without loading them") {
  const jit::Toolchain original = installed_hiprtc()->toolchain();
  const base::TemporaryDir dir;
  for (const auto& entry : fs::directory_iterator(original.file.parent_path())) {
    fs::create_symlink(entry.path(), dir.path() / entry.path().filename());
  }
  const auto copy = dir.path() / "copy.so";
  fs::copy_file(original.file, copy);
  CHECK(jit::find_hiprtc(copy)->toolchain().identity == original.identity);
  CHECK(::dlopen(copy.c_str(), RTLD_LAZY | RTLD_NOLOAD) == nullptr);

  const std::string_view replaced = GENERATE("libamd_comgr.so", "libhiprtc-builtins.so");
  for (const auto& entry : fs::directory_iterator(original.file.parent_path())) {
    if (!entry.path().filename().string().starts_with(replaced)) continue;
    fs::remove(dir.path() / entry.path().filename());
    fs::create_symlink(copy, dir.path() / entry.path().filename());
  }
  CHECK(jit::find_hiprtc(copy)->toolchain().identity != original.identity);
}

TEST_CASE("a HIPRTC that is missing, no library, cut short or without comgr is refused by name") {
  const base::TemporaryDir dir;
  const auto file = dir.path() / "libhiprtc.so";
  const auto message = [&] { return refusal(Errc::unavailable, [&] { jit::find_hiprtc(file); }); };
  const std::string library = base::read_file(installed_hiprtc()->toolchain().file, 1 << 30);
  CHECK_THAT(message(), StartsWith(file.string() + " is not a readable library"));
  for (const auto& bytes : {std::string("text"), library.substr(0, library.size() / 2)}) {
    base::write_file(file, bytes);
    CHECK_THAT(message(), StartsWith(file.string() + " is not a readable library"));
  }
  base::write_file(file, library);
  CHECK_THAT(message(), ContainsSubstring("has no libamd_comgr.so beside it"));
}
