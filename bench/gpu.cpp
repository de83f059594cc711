#include "gpu.hpp"

#include <algorithm>
#include <random>

namespace bench {

const char* const scale_source = R"(
#pragma oncejit kernel scale
#pragma oncejit specialize head_dim: 16..256 step 16
#pragma oncejit specialize negate: false true
#pragma oncejit specialize block_size: 256 128 512 tunable

template <int head_dim, bool negate, int block_size>
__global__ void scale(float* out, const float* in, float factor, long long rows) {
  const long long i = blockIdx.x * static_cast<long long>(block_size) + threadIdx.x;
  if (i < rows * head_dim) out[i] = in[i] * (negate ? -factor : factor);
}
)";

void* driver() {
  static void* const library = ::dlopen("libcuda.so.1", RTLD_LAZY);
  return library;
}

void check(int result, const char* call) {
  if (result != 0)
    throw std::runtime_error(std::string(call) + " failed with code " + std::to_string(result));
}

oncejit::Engine& engine() {
  static oncejit::Engine shared({.cache_dir = "", .emulate = 0});
  return shared;
}

void make_context() {
  CUcontext context = nullptr;
  BENCH_CUDA(cuInit, 0);
  BENCH_CUDA(cuDevicePrimaryCtxRetain, &context, 0);
  BENCH_CUDA(cuCtxSetCurrent, context);
}

bool use_gpu(benchmark::State& state) {
  static const bool present = !engine().devices().empty();
  if (present) {
    make_context();
  } else {
    state.SkipWithError("needs an NVIDIA GPU");
  }
  return present;
}

oncejit::Buffer random_values(std::size_t count) {
  static const auto pattern = [] {
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    std::vector<std::uint16_t> values(4'000'037);
    for (auto& value : values) oncejit::write_float(oncejit::bf16, normal(random), &value);
    return values;
  }();
  oncejit::Buffer buffer = engine().allocate(oncejit::bf16, count);
  const auto start = reinterpret_cast<CUdeviceptr>(buffer.data());
  std::size_t filled = std::min(count, pattern.size());
  BENCH_CUDA(cuMemcpyHtoD, start, pattern.data(), filled * 2);
  for (; filled < count; filled *= 2)
    BENCH_CUDA(cuMemcpyDtoD, start + (filled * 2), start, std::min(filled, count - filled) * 2);
  engine().synchronize();
  return buffer;
}

double replay_microseconds(int count, const std::function<void(int, CUstream)>& queue) {
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  CUevent start = nullptr;
  CUevent end = nullptr;
  BENCH_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  BENCH_CUDA(cuEventCreate, &start, CU_EVENT_DEFAULT);
  BENCH_CUDA(cuEventCreate, &end, CU_EVENT_DEFAULT);
  BENCH_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (int call = 0; call < count; ++call) queue(call, stream);
  BENCH_CUDA(cuStreamEndCapture, stream, &graph);
  BENCH_CUDA(cuGraphInstantiateWithFlags, &replay, graph, 0);

  std::vector<double> times;
  for (int round = 0; round < 11; ++round) {
    BENCH_CUDA(cuGraphLaunch, replay, stream);  // keeps the device busy while the host queues the timed one
    BENCH_CUDA(cuEventRecord, start, stream);
    BENCH_CUDA(cuGraphLaunch, replay, stream);
    BENCH_CUDA(cuEventRecord, end, stream);
    BENCH_CUDA(cuEventSynchronize, end);
    float milliseconds = 0;
    BENCH_CUDA(cuEventElapsedTime, &milliseconds, start, end);
    times.push_back(milliseconds * 1e3 / count);
  }
  BENCH_CUDA(cuGraphExecDestroy, replay);
  BENCH_CUDA(cuGraphDestroy, graph);
  BENCH_CUDA(cuEventDestroy, start);
  BENCH_CUDA(cuEventDestroy, end);
  BENCH_CUDA(cuStreamDestroy, stream);
  return median(times);
}

double copy_bandwidth() {
  static const double bandwidth = [] {
    constexpr std::size_t bytes = std::size_t{1} << 30U;
    const oncejit::Buffer memory = random_values(bytes);
    const auto from = reinterpret_cast<CUdeviceptr>(memory.data());
    const auto copy = [&](int count) {
      for (int i = 0; i < count; ++i) BENCH_CUDA(cuMemcpyDtoDAsync, from + bytes, from, bytes, nullptr);
      engine().synchronize();
    };
    copy(10);
    return 2.0 * bytes * 100 / (seconds_for([&] { copy(100); }) * 1e6);
  }();
  return bandwidth;
}

void report_against_floor(benchmark::State& state, double microseconds, double bytes) {
  state.SetIterationTime(microseconds / 1e6);
  state.counters["floor_us"] = bytes / copy_bandwidth();
  state.counters["percent_of_floor"] = 100 * bytes / copy_bandwidth() / microseconds;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

}  // namespace bench
