// What only the emulator does: its compiler, its loader, and the faults that it reports.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "jit/compilers/compiler.hpp"
#include "jit/compilers/elf.hpp"
#include "jit/devices/runtime.hpp"
#include "support/forked.hpp"
#include "support/rerun.hpp"
#include "support/scoped_variable.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using namespace oncejit;

jit::CompileJob emulator_job(const std::string& source, int lanes = 32) {
  return {.target = Target(base::format("emu{}", lanes)), .main = {"probe.cu", source}, .kernels = {"probe"}};
}

Binary emulator_binary(const jit::CompileJob& job) {
  auto compiled = jit::find_host_compiler()->compile(job);
  compiled.entry_points.at(0).name = "probe";
  return {.entry_points = compiled.entry_points, .code = compiled.code};
}

/// A kernel with the given body, which begins on line 2.
class Probe {
 public:
  explicit Probe(const std::string& body, int lanes = 32)
      : Probe(emulator_binary(
                  emulator_job("__global__ void probe(int* out, int given) {\n" + body + "}", lanes)),
              lanes) {}
  Probe(const Binary& binary, int lanes)
      : function_(std::move(jit::emulator_runtime(lanes).context(0, nullptr).load(binary).at(0))) {}

  [[nodiscard]] std::vector<int> run(const Launch& launch, int given = 0) const {
    std::vector<int> out(1024);
    int* address = out.data();
    std::array<void*, 2> parameters{static_cast<void*>(&address), &given};
    function_->launch(launch, parameters.data());
    return out;
  }

  [[nodiscard]] std::string fault(const Launch& launch, int given = 0) const {
    try {
      static_cast<void>(run(launch, given));
    } catch (const Error& error) {
      CHECK(error.code() == Errc::device);
      return error.what();
    }
    return "no fault";
  }

 private:
  std::unique_ptr<jit::Function> function_;
};

void write_script(const std::filesystem::path& file, const std::string& body) {
  base::write_file(file, "#!/bin/sh\n" + body + "\n");
  permissions(file, std::filesystem::perms::owner_all);
}

}  // namespace

TEST_CASE("the host's compiler reports bare file names and true lines") {
  auto job = emulator_job("#include \"part.cuh\"\nextern\n__shared__ int memory[];\nint b = second_mistake;");
  job.headers = {{"part.cuh", "\nint a = first_mistake;"}};
  const auto compile = [&] { jit::find_host_compiler()->compile(job); };
  CHECK_THROWS_WITH(compile(), ContainsSubstring("\npart.cuh:2:") && ContainsSubstring("\nprobe.cu:4:"));
}

TEST_CASE("the emulator compiles, and reports mistakes, in a program that ignores SIGCHLD") {
  if (test::rerun_in_new_process()) return;
  (void)std::signal(SIGCHLD, SIG_IGN);
  CHECK(Probe("*out = given;").run({}, 7)[0] == 7);
  CHECK_THROWS_WITH(Probe("*out = mistake;"), ContainsSubstring("probe.cu:2:"));
  CHECK_THROWS_WITH(Probe("int undefined(); *out = undefined();"), ContainsSubstring("undefined"));
}

TEST_CASE("an emulator binary is reproducible and keeps the engine's constants") {
  const auto job = emulator_job(R"(
      __global__ void probe(int* out) { assert(out); }
      struct Pair { char first, second; };
      extern "C" { __device__ Pair letters = {'a', 'b'}; __device__ Pair zeros = {}; })");
  const std::string code = emulator_binary(job).code;
  CHECK((code == emulator_binary(job).code));
  CHECK(jit::symbol_bytes(code, "letters") == "ab");
  CHECK(jit::symbol_bytes(code, "zeros") == std::string(2, '\0'));
}

TEST_CASE("the host's compiler sees only the job's headers, and takes the job's options") {
  const base::TemporaryDir dir;
  base::write_file(dir.path() / "stray.h", "");
  const test::ScopedVariable include_path("CPATH", dir.path());
  auto job = emulator_job(R"(
      #if __has_include("stray.h") || __has_include(<stdio.h>)
      #error a header that was not hashed
      #endif
      static_assert(__cplusplus / 100 == YEAR);
      __global__ void probe() {})");
  job.options = GENERATE(std::vector<std::string>{"-DYEAR=2020"},
                         std::vector<std::string>{"-DYEAR=2017", "-std=c++17"});
  CHECK_NOTHROW(emulator_binary(job));
}

TEST_CASE("the host compiler's identity follows the compiler, not the way to it") {
  const base::TemporaryDir dir;
  const auto usual = jit::find_host_compiler()->toolchain();
  const auto identity_with = [](const std::filesystem::path& file) {
    const test::ScopedVariable chosen("ONCEJIT_CXX", file);
    return jit::find_host_compiler()->toolchain().identity;
  };
  std::filesystem::create_symlink(usual.file, dir.path() / "link");
  CHECK(identity_with(dir.path() / "link") == usual.identity);

  write_script(dir.path() / "ccache", "exit 1");
  std::filesystem::create_symlink("ccache", dir.path() / usual.file.filename());
  CHECK(identity_with(dir.path() / usual.file.filename()) == usual.identity);

  write_script(dir.path() / "wrapper", "cat \"$0.version\"");
  base::write_file(dir.path() / "wrapper.version", "12.1");
  const auto before = identity_with(dir.path() / "wrapper");
  base::write_file(dir.path() / "wrapper.version", "12.2");
  CHECK(identity_with(dir.path() / "wrapper") != before);

  CHECK_THROWS_WITH(identity_with(dir.path() / "absent"), ContainsSubstring("ONCEJIT_CXX"));
}

TEST_CASE("emulated modules stay apart and hold no descriptor") {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto counter =
      emulator_binary(emulator_job("__device__ int n; __global__ void probe(int* out) { *out = ++n; }"));
  const auto before = descriptors();
  for (int i = 0; i < 50; ++i) REQUIRE(Probe(counter, 32).run({})[0] == 1);
  CHECK(descriptors() == before);
  CHECK_THROWS_WITH(Probe(Binary{.code = "no ELF file"}, 32), ContainsSubstring("cannot load a module"));
}

TEST_CASE("an emulated fault names the kernel, block and thread, and the next launch works") {
  const int lanes = GENERATE(32, 64);
  const Probe probe(R"(const bool chosen = blockIdx.y == 1 && threadIdx.x == 5;
      assert(!chosen || given != 1);
      __syncthreads();
      if (chosen && given == 2) __trap();
      if (chosen && given == 3) *out = reinterpret_cast<int4*>(out + given)->x;
      if (chosen && given == 4) *out = 1 / out[1000];
      if (chosen && given == 5) __syncwarp();
      if (chosen && given == 6) __syncwarp(1);
      if (chosen && given == 7) __shfl(1, 0, 3);
      if (blockIdx.y == 1 && given == 8 && threadIdx.x >= 5) threadIdx.x == 5 ? __ballot(1) : __shfl(1, 0);
      if (given == 8) return;
      out[threadIdx.x] = __syncthreads_count(1);)",
                    lanes);
  const Launch launch{.grid = {1, 2}, .block = 128};
  const std::array<std::string, 8> problems{"probe.cu:3: assertion failed: !chosen || given != 1",
                                            "trap",
                                            "probe.cu:6: misaligned address",
                                            "probe.cu:7: integer division by zero",
                                            "deadlock",
                                            "lane 5 is not in its own mask 0x1",
                                            "a shuffle's width",
                                            "deadlock"};
  for (int given = 1; const auto& problem : problems) {
    CHECK_THAT(probe.fault(launch, given++),
               StartsWith("probe: block (0, 1, 0), thread (5, 0, 0): " + problem));
    CHECK(probe.run(launch)[127] == 128);
  }
}

TEST_CASE("the emulator refuses a launch that it or a GPU could not run") {
  const auto [lanes, limit] = GENERATE(std::pair{32, 227U * 1024}, std::pair{64, 64U * 1024});
  const Probe probe(
      "__shared__ char fixed[1024]; extern __shared__ char more[]; fixed[given] = more[given] = 1;", lanes);
  CHECK_THAT(probe.fault({.block = {32, 33}}), StartsWith("probe: the block (32, 33, 1) has 1056 threads"));
  CHECK_THAT(probe.fault({.cooperative = true}), ContainsSubstring("no cooperative launch"));
  CHECK_THAT(probe.fault({.grid = 2, .cluster = 2}), ContainsSubstring("no clusters"));
  CHECK(probe.fault({.shared_bytes = limit - 1024}) == "no fault");
  CHECK_THAT(probe.fault({.shared_bytes = limit - 1023}), ContainsSubstring("and 1024 of static"));
  CHECK(probe.fault({.shared_bytes = 100}, 99) == "no fault");
  CHECK_THAT(probe.fault({.shared_bytes = 100}, 100), ContainsSubstring("wrote past its 100 bytes"));
}

TEST_CASE("what a GPU leaves undefined is poison on the emulator, in every block") {
  const int lanes = GENERATE(32, 64);
  const Probe probe(R"(
      __shared__ int written, never_written;
      extern __shared__ int more[];
      out += 4 * blockIdx.x;
      out[0] = written, out[1] = never_written, out[2] = more[0], out[3] = __shfl(0, 1);
      written = more[0] = 0;)",
                    lanes);
  CHECK(std::ranges::count(probe.run({.grid = 2, .shared_bytes = 4}), -1) == 8);

  auto& context = jit::emulator_runtime(lanes).context(Device::current, nullptr);
  auto* memory = static_cast<unsigned char*>(context.allocate(100));
  CHECK(reinterpret_cast<std::uintptr_t>(memory) % 256 == 0);
  CHECK(std::count(memory, memory + 100, 0xff) == 100);
  context.release(memory);
}

TEST_CASE("emulated launches work from several threads at once, and in a child forked meanwhile") {
  const Probe probe(R"(
      __shared__ int values[64];
      values[threadIdx.x] = given + threadIdx.x;
      __syncthreads();
      out[threadIdx.x] = values[63 - threadIdx.x];)");
  const auto is_right = [&](int given) {
    return probe.run({.grid = 4, .block = 64}, given)[1] == given + 62;
  };
  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads(4);
  for (int number = 0; auto& thread : threads) {
    thread = std::thread([&, given = 100 * number++] {
      for (int i = 0; i < 200; ++i) wrong += is_right(given) ? 0 : 1;
    });
  }
  test::Forked child([&] { return is_right(7) ? "right" : "wrong"; });
  for (auto& thread : threads) thread.join();
  CHECK(child.result() == "right");
  CHECK(wrong == 0);
}
