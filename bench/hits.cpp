// What a hit costs the host.
#include <array>

#include <oncejit/ops/rope.hpp>

#include "gpu.hpp"

namespace bench {
namespace {

oncejit::Template scale() {
  static const auto loaded = engine().load_source("scale", scale_source);
  return loaded;
}

/// The values change from call to call, so that no branch learns them.
oncejit::Kernel look_up(const oncejit::Template& loaded, unsigned call) {
  return loaded.specialize({{"head_dim", 64 << (call % 3)}, {"negate", false}, {"block_size", 256}});
}

/// Google Benchmark divides its time among the threads, and the question here is what each of them pays.
template <class Hit>
void time_each_thread(benchmark::State& state, const Hit& hit) {
  for (unsigned call = 0; call < 3; ++call) hit(call);
  unsigned calls = 0;
  const double seconds = seconds_for([&] {
    for ([[maybe_unused]] const auto each : state) hit(calls++);
  });
  state.counters["ns_in_each_thread"] = {seconds * 1e9 / calls, benchmark::Counter::kAvgThreads};
}

void hit_look_up(benchmark::State& state) {
  time_each_thread(state,
                   [loaded = scale()](unsigned call) { benchmark::DoNotOptimize(look_up(loaded, call)); });
}

/// From parameter values to the function that is loaded in the current context.
void hit_look_up_and_resolve(benchmark::State& state) {
  if (use_gpu(state))
    time_each_thread(state, [loaded = scale()](unsigned call) { look_up(loaded, call).prepare(); });
}

/// Times `ours` and `raw` in turns, in runs short enough that the driver's queue never fills.
template <class Ours, class Raw>
void time_beside_raw(benchmark::State& state, CUstream stream, const Ours& ours, const Raw& raw) {
  constexpr int calls = 200;
  const auto time = [&](const auto& launch) {
    BENCH_CUDA(cuStreamSynchronize, stream);
    return seconds_for([&] {
             for (int call = 0; call < calls; ++call) launch();
           }) /
           calls;
  };
  std::vector<double> raw_times;
  std::vector<double> extra;
  time(ours);
  for ([[maybe_unused]] const auto each : state) {
    raw_times.push_back(time(raw));
    const double seconds = time(ours);
    extra.push_back(seconds - raw_times.back());
    state.SetIterationTime(seconds);
  }
  BENCH_CUDA(cuStreamSynchronize, stream);
  state.counters["raw_us"] = median(raw_times) * 1e6;
  state.counters["extra_us"] = median(extra) * 1e6;
}

/// The scale kernel as a program without oncejit would launch it.
class RawScale {
 public:
  explicit RawScale(bool own_stream) {
    const auto binary = look_up(scale(), 1).compile(engine().device().target).binary;
    CUmodule module = nullptr;
    BENCH_CUDA(cuModuleLoadData, &module, binary->code.data());
    BENCH_CUDA(cuModuleGetFunction, &function_, module, binary->entry_points[0].symbol.c_str());
    if (own_stream) BENCH_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  }

  void operator()() const {
    float* memory = data;
    float factor = 1;
    long long rows = 1;
    std::array<void*, 4> parameters{static_cast<void*>(&memory), static_cast<void*>(&memory), &factor, &rows};
    check(launch_(function_, 1, 1, 1, 256, 1, 1, 0, stream, parameters.data(), nullptr), "cuLaunchKernel");
  }

  CUstream stream = nullptr;
  oncejit::Buffer buffer = random_values(8192);
  float* data = static_cast<float*>(buffer.data());

 private:
  decltype(&::cuLaunchKernel) launch_ = BENCH_FUNCTION(driver(), cuLaunchKernel);
  CUfunction function_ = nullptr;
};

void hit_and_launch(benchmark::State& state) {
  if (!use_gpu(state)) return;
  const RawScale raw(state.range(0) != 0);
  const auto ours = [&, loaded = scale()] {
    look_up(loaded, 1).launch({.grid = 1, .block = 256, .stream = raw.stream}, raw.data, raw.data, 1.0F, 1);
  };
  time_beside_raw(state, raw.stream, ours, raw);
}

/// The whole operation: its checks, the look-up and the launch.
void rope_call(benchmark::State& state) {
  if (!use_gpu(state)) return;
  const RawScale raw(true);
  const oncejit::ops::Rope rope(engine());
  const oncejit::ops::Tensor heads(raw.data, oncejit::bf16, {1, 42, 1, 128});
  const oncejit::ops::Tensor table(heads.sliced(1, 40, 1).data, oncejit::bf16, {1, 128});
  const auto q = heads.sliced(1, 0, 32);
  const auto k = heads.sliced(1, 32, 8);
  const auto ours = [&] {
    rope.forward({.q = q, .k = k, .cos = table, .sin = table, .q_out = q, .k_out = k, .stream = raw.stream});
  };
  time_beside_raw(state, raw.stream, ours, raw);
}

BENCHMARK(hit_look_up)->Threads(1)->Threads(8)->UseRealTime();
BENCHMARK(hit_look_up_and_resolve)->Threads(1)->Threads(8)->UseRealTime();
BENCHMARK(hit_and_launch)
    ->ArgName("own_stream")
    ->Arg(0)
    ->Arg(1)
    ->Iterations(300)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);
BENCHMARK(rope_call)->Iterations(300)->UseManualTime()->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace bench
