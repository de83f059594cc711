// What a start costs. Each sample is a new process, since loading the compiler is part of the wait. The
// process makes its context first, as a program has by the time that it wants a kernel.
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <thread>

#include "rope_problem.hpp"

namespace bench {
namespace {

namespace fs = std::filesystem;
using Figures = std::map<std::string, double>;

/// Compiles the scale template with NVRTC alone, loads it and launches it.
void launch_with_bare_nvrtc(const fs::path& library, const std::string& target, int head_dim, float* data) {
  void* nvrtc = ::dlopen(library.c_str(), RTLD_LAZY);
  int major = 0;
  int minor = 0;
  check(BENCH_FUNCTION(nvrtc, nvrtcVersion)(&major, &minor), "nvrtcVersion");
  const auto builtins = "libnvrtc-builtins.so." + std::to_string(major) + "." + std::to_string(minor);
  ::dlopen((library.parent_path() / builtins).c_str(), RTLD_LAZY);

  const std::string name = "scale<" + std::to_string(head_dim) + ", false, 256>";
  const std::string architecture = "--gpu-architecture=" + target;
  std::vector<const char*> flags{architecture.c_str(), "--diag-suppress=161"};
  if (std::pair(major, minor) >= std::pair(12, 9)) flags.push_back("--no-cache");
  nvrtcProgram program = nullptr;
  const char* symbol = nullptr;
  std::size_t size = 0;
  check(BENCH_FUNCTION(nvrtc, nvrtcCreateProgram)(&program, scale_source, "scale.cu", 0, nullptr, nullptr),
        "create");
  check(BENCH_FUNCTION(nvrtc, nvrtcAddNameExpression)(program, name.c_str()), "name");
  check(BENCH_FUNCTION(nvrtc, nvrtcCompileProgram)(program, static_cast<int>(flags.size()), flags.data()),
        "compile");
  check(BENCH_FUNCTION(nvrtc, nvrtcGetLoweredName)(program, name.c_str(), &symbol), "lower");
  check(BENCH_FUNCTION(nvrtc, nvrtcGetCUBINSize)(program, &size), "size");
  std::string code(size, '\0');
  check(BENCH_FUNCTION(nvrtc, nvrtcGetCUBIN)(program, code.data()), "code");

  CUmodule module = nullptr;
  CUfunction function = nullptr;
  float factor = 1;
  long long rows = 1;
  std::array<void*, 4> parameters{static_cast<void*>(&data), static_cast<void*>(&data), &factor, &rows};
  BENCH_CUDA(cuModuleLoadData, &module, code.data());
  BENCH_CUDA(cuModuleGetFunction, &function, module, symbol);
  BENCH_CUDA(cuLaunchKernel, function, 1, 1, 1, 256, 1, 1, 0, nullptr, parameters.data(), nullptr);
}

/// Launches `count` specializations of the scale template from up to 8 threads.
Figures probe_scale(int count, bool bare) {
  const oncejit::Buffer buffer = random_values(512);
  auto* const data = static_cast<float*>(buffer.data());
  const fs::path library = engine().compiler(oncejit::Platform::cuda).file;
  const std::string target = engine().device().target.name();
  std::optional<oncejit::Engine> jit;
  const double seconds = seconds_for([&] {
    const auto scale = bare ? std::nullopt : std::optional(jit.emplace().load_source("scale", scale_source));
    std::atomic<int> taken{0};
    const auto work = [&] {
      make_context();
      for (int number = ++taken; number <= count; number = ++taken) {
        if (!scale) launch_with_bare_nvrtc(library, target, 16 * number, data);
        if (scale)
          scale->specialize({{"head_dim", 16 * number}, {"negate", false}})
              .launch({.grid = 1, .block = 256}, data, data, 1.0F, 1);
      }
    };
    std::vector<std::jthread> others;
    for (int thread = 1; thread < std::min(count, 8); ++thread) others.emplace_back(work);
    work();
    others.clear();
    engine().synchronize();
  });
  return {{"ms", seconds * 1e3}, {"compiles", jit ? jit->counters().compiles : count}};
}

/// RoPE at batch 1 to 32 and seq 1 to 512, waiting for each step. The first step makes the engine.
Figures probe_rope(int steps) {
  const RopeProblem problem(32, 512, 128, 1);
  std::mt19937 random(7);
  std::optional<oncejit::Engine> jit;
  std::optional<oncejit::ops::Rope> rope;
  Figures figures;
  for (int step = 0; step < steps; ++step) {
    const auto batch = static_cast<std::int64_t>(1 + (random() % 32));
    const auto arguments =
        problem.arguments(0, batch, static_cast<std::int64_t>(1 + (random() % 512)), false);
    const double milliseconds = 1e3 * seconds_for([&] {
                                  if (!rope) rope.emplace(jit.emplace());
                                  rope->forward(arguments);
                                  jit->synchronize();
                                });
    figures["ms"] += milliseconds;
    if (step > 0) figures["worst_later_step_ms"] = std::max(figures["worst_later_step_ms"], milliseconds);
  }
  RopeProblem::verify(rope.value(), problem.arguments(0, 3, 17, true));
  figures["load_ms"] = static_cast<double>(jit.value().counters().load_ns) / 1e6;
  figures["compiles"] = static_cast<double>(jit.value().counters().compiles);
  return figures;
}

/// Runs a probe in a new process whose cache is in `dir`.
Figures spawn_probe(std::string name, const fs::path& dir) {
  const fs::path report = dir / "figures";
  ::setenv("ONCEJIT_CACHE_DIR", dir.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): no other thread reads it
  std::string program = "/proc/self/exe";
  std::string flag = "--probe";
  const std::array<char*, 4> arguments{program.data(), flag.data(), name.data(), nullptr};
  pid_t child = 0;
  int status = 0;
  check(::posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ), "posix_spawn");
  ::waitpid(child, &status, 0);
  check(status, name.c_str());

  Figures figures;
  std::ifstream lines(report);
  for (std::string figure; lines >> figure;) lines >> figures[figure];
  return figures;
}

/// The medians of five starts of `probe`, and of `floor` where there is one.
void start(benchmark::State& state, const std::string& probe, const std::string& floor, bool warm_disk) {
  if (!use_gpu(state)) return;
  std::map<std::string, std::vector<double>> samples;
  for ([[maybe_unused]] const auto each : state) {
    for (int sample = 0; sample < 5; ++sample) {
      std::string dir = fs::temp_directory_path() / "oncejit-bench-XXXXXX";
      check(::mkdtemp(dir.data()) == nullptr ? errno : 0, "mkdtemp");
      if (warm_disk) spawn_probe(probe, dir);
      for (const auto& [name, value] : spawn_probe(probe, dir)) samples[name].push_back(value);
      if (!floor.empty()) samples["bare_nvrtc_ms"].push_back(spawn_probe(floor, dir).at("ms"));
      fs::remove_all(dir);
    }
    state.SetIterationTime(median(samples.at("ms")) / 1e3);
  }
  if (!floor.empty())
    state.counters["ratio"] = median(samples.at("ms")) / median(samples.at("bare_nvrtc_ms"));
  samples.erase("ms");
  for (const auto& [name, values] : samples) state.counters[name] = median(values);
}

void once(benchmark::internal::Benchmark* row) {
  row->Iterations(1)->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(start, first_kernel, "scale", "bare_scale", false)->Apply(once);
BENCHMARK_CAPTURE(start, first_kernel_from_disk, "scale", "", true)->Apply(once);
BENCHMARK_CAPTURE(start, first_rope, "rope", "", false)->Apply(once);
BENCHMARK_CAPTURE(start, first_rope_from_disk, "rope", "", true)->Apply(once);
BENCHMARK_CAPTURE(start, 16_misses_on_8_threads, "misses", "bare_misses", false)->Apply(once);
BENCHMARK_CAPTURE(start, 1000_rope_steps, "steps", "", false)->Apply(once);

}  // namespace

int run_probe(const std::string& name) {
  make_context();
  const Figures figures = name == "rope" || name == "steps"
                              ? probe_rope(name == "rope" ? 1 : 1000)
                              : probe_scale(name.ends_with("misses") ? 16 : 1, name.starts_with("bare"));
  std::ofstream report(oncejit::Options().resolved().cache_dir.value() / "figures");
  for (const auto& [figure, value] : figures) report << figure << ' ' << value << '\n';
  return report.flush() ? 0 : 1;
}

}  // namespace bench
