// What only a real GPU can show.
#include <numeric>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <oncejit/ops/rope.hpp>

#include "base/text.hpp"
#include "jit/devices/cuda_driver.hpp"
#include "support/sandbox.hpp"

using namespace oncejit;

#define CALL_CUDA(name, ...)                                                                           \
  REQUIRE(reinterpret_cast<decltype(&::name)>(jit::cuda_driver().library.symbol(ONCEJIT_QUOTE(name)))( \
              __VA_ARGS__) == CUDA_SUCCESS)

namespace {

struct GpuFixture {
  GpuFixture() {
    test::require_gpu();
    CALL_CUDA(cuDevicePrimaryCtxRetain, &primary, 0);
    CALL_CUDA(cuCtxSetCurrent, primary);
    CALL_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  }

  /// The text is new each time, so that no earlier test has loaded its module.
  static Kernel new_scale(Engine& from) {
    static int made = 0;
    return from.load_source("scale", base::format("{}// {}\n", test::scale_source, ++made))
        .specialize({{"T", f32}});
  }

  test::Sandbox sandbox;
  Engine engine{sandbox.options(test::gpu)};
  CUcontext primary = nullptr;
  CUstream stream = nullptr;
};

}  // namespace

TEST_CASE("a miss during capture keeps it valid, and the graph outlives kernel, engine and cache", "[gpu]") {
  const GpuFixture gpu;
  const auto mode = GENERATE(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  const Buffer data = gpu.engine.upload(std::vector<float>{1, 5});
  CUgraph graph = nullptr;
  {
    Engine brief(gpu.sandbox.options(test::gpu));
    CALL_CUDA(cuStreamBeginCapture, gpu.stream, mode);
    GpuFixture::new_scale(brief).launch({.block = 2, .stream = gpu.stream}, data, data, 2, 2);
    std::jthread([&] { GpuFixture::new_scale(brief).prepare(); }).join();
    CHECK(brief.allocate(f32, 1000).data() != nullptr);
    CALL_CUDA(cuStreamEndCapture, gpu.stream, &graph);
    CHECK(brief.counters().compiles == 2);
    CHECK(brief.counters().module_loads == 2);
  }
  std::filesystem::remove_all(gpu.sandbox.cache_dir());
  CHECK(data.read<float>() == std::vector<float>{1, 5});

  CUgraphExec replay = nullptr;
  CALL_CUDA(cuGraphInstantiateWithFlags, &replay, graph, 0);
  for (int round = 0; round < 3; ++round) CALL_CUDA(cuGraphLaunch, replay, gpu.stream);
  CHECK(data.read<float>() == std::vector<float>{8, 40});
}

TEST_CASE("a second context gets its own module from the same compile, whichever is current", "[gpu]") {
  GpuFixture gpu;
  const Kernel scale = GpuFixture::new_scale(gpu.engine);
  const Buffer in_primary = gpu.engine.upload(std::vector<float>{1});
  CUcontext own = nullptr;
  // The header's cuCtxCreate changes with the toolkit, and this version of it is in every driver.
  const auto create = reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(
      jit::cuda_driver().library.symbol("cuCtxCreate_v2"));
  for (int life = 0; life < 2; ++life) {
    REQUIRE(create(&own, 0, 0) == CUDA_SUCCESS);
    {
      const Buffer in_own = gpu.engine.upload(std::vector<float>{1});
      scale.launch({}, in_own, in_own, 3, 1);
      scale.launch({.stream = gpu.stream}, in_primary, in_primary, 5, 1);
      CHECK(in_own.read<float>()[0] == 3);
    }
    CUcontext current = nullptr;
    CALL_CUDA(cuCtxGetCurrent, &current);
    CHECK(current == own);
    CALL_CUDA(cuCtxDestroy, own);
  }
  CHECK(in_primary.read<float>()[0] == 25);
  CHECK(gpu.engine.counters().compiles == 1);
  CHECK(gpu.engine.counters().module_loads == 3);
}

TEST_CASE("clusters, cooperative launches and overlapping launches reach the kernel", "[gpu]") {
  GpuFixture gpu;
  if (std::stoi(gpu.engine.device().target.name().substr(3)) < 90) SKIP("needs a GPU of sm_90 or later");
  const Kernel cluster_size = gpu.engine
                                  .load_source("attributes", R"(#include <cooperative_groups.h>
#include <oncejit/device.cuh>
#pragma oncejit kernel cluster_size count_blocks add_one
__global__ void cluster_size(int* out) { *out = cooperative_groups::this_cluster().num_blocks(); }
__global__ void count_blocks(int* out) {
  atomicAdd(out, 1);
  cooperative_groups::this_grid().sync();
  if (blockIdx.x == 0) *out *= 10;
}
__global__ void add_one(int* out) {
  oncejit::wait_for_previous_kernel();
  oncejit::release_next_kernel();
  *out += 1;
})")
                                  .specialize();
  const Buffer out = gpu.engine.allocate(i32, 1);
  cluster_size.launch({.grid = 8, .stream = gpu.stream, .cluster = 4}, out);
  cluster_size.entry("count_blocks").launch({.grid = 16, .stream = gpu.stream, .cooperative = true}, out);
  for (int i = 0; i < 50; ++i)
    cluster_size.entry("add_one").launch({.stream = gpu.stream, .overlap = true}, out);
  CHECK(out.read<int>()[0] == ((4 + 16) * 10) + 50);
}

TEST_CASE("rope reaches past 2^32 elements on both paths", "[gpu][large]") {
  GpuFixture gpu;
  const std::int64_t offset = GENERATE(0, 1);  // off by one, this takes more than 2^31 threads
  constexpr std::int64_t batch = 66'000;
  constexpr std::int64_t seq = 1024;
  constexpr std::int64_t head_dim = 64;
  constexpr std::int64_t count = batch * seq * head_dim;
  std::size_t free_bytes = 0;
  std::size_t all_bytes = 0;
  CALL_CUDA(cuMemGetInfo, &free_bytes, &all_bytes);
  if (free_bytes < 3 * count) SKIP("needs a GPU with 13 GB free");

  const Kernel fill = gpu.engine
                          .load_source("pattern", R"(#include <oncejit/device.cuh>
#pragma oncejit kernel fill count_wrong
__device__ float pattern(long long i) { return i % 251; }
__global__ void fill(oncejit::bf16* x) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  x[i] = pattern(i);
}
// With cos = 0 and sin = 1, (x, y) becomes (-y, x).
__global__ void count_wrong(const oncejit::bf16* x, unsigned long long* wrong) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (x[i] != (i % 64 < 32 ? -pattern(i + 32) : pattern(i - 32))) atomicAdd(wrong, 1);
})")
                          .specialize();
  const Buffer memory = gpu.engine.allocate(bf16, count + 1);
  const Buffer zeros = gpu.engine.upload(std::vector<float>(head_dim, 0));
  const Buffer ones = gpu.engine.upload(std::vector<float>(head_dim, 1));
  const Buffer wrong = gpu.engine.upload(std::vector<std::uint64_t>{0});
  auto* const start = static_cast<std::uint16_t*>(memory.data()) + offset;
  const ops::Tensor q(start, bf16, {batch, 1, seq, head_dim});

  fill.launch({.grid = count / 256, .block = 256}, start);
  ops::Rope(gpu.engine)
      .forward({.q = q,
                .cos = {zeros.data(), f32, {seq, head_dim}, {0, 1}},
                .sin = {ones.data(), f32, {seq, head_dim}, {0, 1}},
                .q_out = q});
  fill.entry("count_wrong").launch({.grid = count / 256, .block = 256}, start, wrong);
  CHECK(wrong.read<std::uint64_t>()[0] == 0);
}

TEST_CASE("a kernel is loaded again after a device reset", "[gpu]") {
  GpuFixture gpu;
  const Kernel scale = GpuFixture::new_scale(gpu.engine);
  for (int life = 0; life < 2; ++life) {
    const Buffer data = gpu.engine.upload(std::vector<float>{1});
    scale.launch({}, data, data, 3, 1);
    CHECK(data.read<float>()[0] == 3);
    CALL_CUDA(cuDevicePrimaryCtxReset, 0);  // ends this process's context; the device itself is untouched
  }
  CHECK(gpu.engine.counters().compiles == 1);
  CHECK(gpu.engine.counters().module_loads == 2);
}

TEST_CASE("ropes that overlap each other still run in order", "[gpu]") {
  GpuFixture gpu;
  constexpr std::int64_t seq = 4096;
  std::vector<float> values(seq * 4 * 64);
  std::iota(values.begin(), values.end(), 0.0F);
  const Buffer memory = gpu.engine.upload(values);
  const Buffer zeros = gpu.engine.upload(std::vector<float>(64, 0));
  const Buffer ones = gpu.engine.upload(std::vector<float>(64, 1));
  const ops::Rope rope(gpu.engine);
  // Quarter turns in place, which walk the memory from opposite ends in turn. Four of them change nothing.
  for (int turn = 0; turn < 400; ++turn) {
    const std::int64_t step = turn % 2 == 0 ? 256 : -256;
    const ops::Tensor q(static_cast<float*>(memory.data()) + (step < 0 ? (seq - 1) * 256 : 0), f32,
                        {1, 4, seq, 64}, {0, 64, step, 1});
    rope.forward({.q = q,
                  .cos = {zeros.data(), f32, {seq, 64}, {0, 1}},
                  .sin = {ones.data(), f32, {seq, 64}, {0, 1}},
                  .q_out = q,
                  .stream = gpu.stream});
  }
  CHECK((memory.read<float>() == values));
}
