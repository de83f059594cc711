// The benchmarks' own access to the driver: for the floors, and for timing.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <oncejit/oncejit.hpp>

#define BENCH_QUOTE(name) #name
/// A vendor's function, from a library that is opened at run time so that the program starts without it.
#define BENCH_FUNCTION(library, name) reinterpret_cast<decltype(&::name)>(::dlsym(library, BENCH_QUOTE(name)))
/// Calls a function of the CUDA driver, and throws if it fails.
#define BENCH_CUDA(name, ...) ::bench::check(BENCH_FUNCTION(::bench::driver(), name)(__VA_ARGS__), #name)

namespace bench {

void* driver();
void check(int result, const char* call);

/// An engine with no disk cache, shared by the benchmarks that do not measure a start.
oncejit::Engine& engine();

/// Makes the first GPU's primary context current. Where there is no GPU, it marks the benchmark as not run.
bool use_gpu(benchmark::State& state);
void make_context();

/// Random bf16 values. Zeros would move faster than real data.
oncejit::Buffer random_values(std::size_t count);

/// Microseconds for one of `count` calls of `queue(call, stream)`: the median over replays of one graph.
double replay_microseconds(int count, const std::function<void(int, CUstream)>& queue);

/// Bytes read and written in a microsecond by a copy of 1 GiB.
double copy_bandwidth();

/// Gives a benchmark's time, and the time that a copy takes to move `bytes`.
void report_against_floor(benchmark::State& state, double microseconds, double bytes);

double median(std::vector<double> values);

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Runs one of the cold-start measurements in this process and prints its figures. See cold_start.cpp.
int run_probe(const std::string& name);

/// A small template with no include, so that NVRTC alone can compile the same text.
extern const char* const scale_source;

}  // namespace bench
