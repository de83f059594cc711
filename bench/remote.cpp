// What a machine with an empty cache folder waits for a binary: from a server on loopback, and from the
// compiler. It needs NVRTC and redis-server, and no GPU.
#include <benchmark/benchmark.h>

#include <oncejit/ops/rope.hpp>

#include "support/redis_server.hpp"

namespace {

using namespace oncejit;

/// In a new engine, so a remote hit includes connecting, and both include storing the entry on disk.
double seconds_to_fetch(const std::string& remote, Outcome expected) {
  const base::TemporaryDir dir;
  Engine engine({.cache_dir = dir.path(), .remote = remote, .remote_secret = "benchmark"});
  const Kernel kernel = ops::Rope(engine, {.block_size = 256}).kernel(bf16, 128);
  const auto start = std::chrono::steady_clock::now();
  if (kernel.compile(Target("sm_90")).outcome != expected)
    throw Error(Errc::io, "the binary did not come from where it should");
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void remote_hit(benchmark::State& state) try {
  const test::RedisServer server;
  seconds_to_fetch(server.url(), Outcome::compiled);  // also loads the compiler, which is then not timed
  double hits = 0;
  double compiles = 0;
  for ([[maybe_unused]] const auto each : state) {
    compiles += seconds_to_fetch("", Outcome::compiled);
    const double seconds = seconds_to_fetch(server.url(), Outcome::remote);
    state.SetIterationTime(seconds);
    hits += seconds;
  }
  state.counters["compile_ms"] = {compiles * 1e3, benchmark::Counter::kAvgIterations};
  state.counters["times_quicker"] = compiles / hits;
} catch (const Error& error) {
  state.SkipWithError(error.what());
}

BENCHMARK(remote_hit)->Iterations(30)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
