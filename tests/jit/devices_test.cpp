// The real CUDA device code against the double of the driver. Each test runs in a process of its own, whose
// libcuda.so.1 is the double even on a machine with a GPU.
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/library.hpp"
#include "base/text.hpp"
#include "fake_cuda/bytes_of.hpp"
#include "fake_cuda/fake_cuda.hpp"
#include "support/rerun.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using doubles::bytes_of;

bool ran_against_the_double() {
  require_compiler(Platform::cuda);
  return rerun_in_new_process({{"LD_LIBRARY_PATH", build_dir() / "fake_cuda"}}).has_value();
}

void succeeds(CUresult result) { REQUIRE(result == CUDA_SUCCESS); }

/// A program that uses the driver itself, beside an engine.
struct CudaHost {
  explicit CudaHost(const fake_cuda::Setup& setup = {}) {
    fake_cuda_set_up(setup);
    succeeds(cuInit(0));
  }

  [[nodiscard]] fake_cuda::Journal journal() const {
    fake_cuda::Journal copy;
    fake_cuda_read(copy);
    return copy;
  }
  [[nodiscard]] CUcontext current() const {
    CUcontext context = nullptr;
    succeeds(cuCtxGetCurrent(&context));
    return context;
  }
  /// What `cudaSetDevice` does.
  CUcontext use_device(int device) const {
    CUcontext context = nullptr;
    succeeds(cuDevicePrimaryCtxRetain(&context, device));
    succeeds(cuCtxPushCurrent(context));
    return context;
  }
  CUcontext new_context(int device) const {
    CUcontext context = nullptr;
    succeeds(fake_cuda_create_context(&context, device));
    return context;
  }
  [[nodiscard]] CUstream new_stream() const {
    CUstream stream = nullptr;
    succeeds(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
  }

  /// Gives what the driver saw, and checks that the thread's context is as it was.
  fake_cuda::Launched launch(const Launch& how = {}) const {
    auto* const before = current();
    const auto count = journal().launches.size();
    scale.launch(how, nullptr, nullptr, 2.0F, 3);
    CHECK(current() == before);
    return journal().launches.at(count);
  }

  base::Library library{"libcuda.so.1"};
  ONCEJIT_IMPORT(fake_cuda_set_up);
  ONCEJIT_IMPORT(fake_cuda_read);
  ONCEJIT_IMPORT(fake_cuda_create_context);
  ONCEJIT_IMPORT(cuInit);
  ONCEJIT_IMPORT(cuCtxGetCurrent);
  ONCEJIT_IMPORT(cuCtxPushCurrent);
  ONCEJIT_IMPORT(cuCtxDestroy);
  ONCEJIT_IMPORT(cuDevicePrimaryCtxRetain);
  ONCEJIT_IMPORT(cuDevicePrimaryCtxReset);
  ONCEJIT_IMPORT(cuStreamCreate);
  ONCEJIT_IMPORT(cuStreamBeginCapture);
  ONCEJIT_IMPORT(cuStreamEndCapture);
  ONCEJIT_IMPORT(cuMemAlloc);

  Sandbox sandbox;
  Engine engine{sandbox.options(gpu)};
  Kernel scale = engine.load_source("scale", scale_source).specialize({{"T", f32}});
};

}  // namespace

TEST_CASE("two GPUs of one model cost one compile and a load each", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  std::vector<std::jthread> threads;
  for (const int device : {0, 1, 0, 1, 0, 1})
    threads.emplace_back(
        [&, device] { host.scale.launch({.device = device}, nullptr, nullptr, 1.0F, device); });
  threads.clear();
  CHECK(host.engine.counters().compiles == 1);
  CHECK(host.journal().loads.size() == 2);
  CHECK(host.journal().launches.size() == 6);
  for (const auto& launched : host.journal().launches)
    CHECK(launched.arguments.at(3) == bytes_of(std::int64_t{launched.device}));
}

TEST_CASE("GPUs of two architectures cost a compile each", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host({.architectures = {80, 90}});
  CHECK(host.engine.devices().at(1).target == Target("sm_90"));
  CHECK(host.journal().primary_contexts_made == std::array{0, 0});
  for (const int device : {0, 1, 0, 1}) CHECK(host.launch({.device = device}).device == device);
  CHECK(host.engine.counters().compiles == 2);
  CHECK(host.engine.counters().compiles_for(Reason::target) == 1);
  CHECK(host.journal().loads.size() == 2);
  CHECK_THROWS_WITH(host.launch({.device = 2}), ContainsSubstring("there is no device 2"));
}

TEST_CASE("the driver gets the launch's sizes and each argument in its parameter's type", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  const Buffer buffer = host.engine.upload(std::vector{1.0F, 2.0F});
  CHECK(buffer.read<float>() == std::vector{1.0F, 2.0F});
  host.scale.launch({.grid = {1, 2, 3}, .block = {4, 5, 6}}, buffer, nullptr, 0.5, std::int8_t{-2});
  const auto launched = host.journal().launches.at(0);
  CHECK(launched.grid_and_block == std::array<unsigned, 6>{1, 2, 3, 4, 5, 6});
  CHECK(launched.arguments ==
        std::vector{bytes_of(buffer.data()), bytes_of(0LL), bytes_of(0.5F), bytes_of(-2LL)});
  CHECK(launched.attributes.empty());
}

TEST_CASE("a thread with no context uses the named device and touches no other", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  CHECK(host.launch({.device = 1}).device == 1);
  CHECK(host.journal().primary_contexts_made == std::array{0, 1});
  CHECK(host.launch().device == 0);
}

TEST_CASE("work goes to the stream's device or else the named one or else the current one", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  auto* const first = host.use_device(0);
  auto* const stream = host.new_stream();
  auto* const second = host.use_device(1);
  for (auto* const default_stream : {CUstream(), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    CHECK(host.launch({.stream = default_stream}).context == second);
    const auto named = host.launch({.stream = default_stream, .device = 0});
    CHECK(std::pair(named.context, named.stream) == std::pair(first, default_stream));
  }
  const auto launched = host.launch({.stream = stream});
  CHECK(std::pair(launched.context, launched.stream) == std::pair(first, stream));
  CHECK_NOTHROW(host.engine.synchronize({}, stream));
  CHECK_THROWS_WITH(host.launch({.stream = stream, .device = 1}),
                    ContainsSubstring("the stream belongs to device 0"));
  CHECK_THROWS_WITH(host.launch({.grid = 3, .device = 0, .cluster = 2}),
                    ContainsSubstring("cannot launch scale"));
  CHECK(host.current() == second);
}

TEST_CASE("a context of the user's own gets its own module even where its handle is used again",
          "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  for (const int device : {1, 1, 0}) {
    auto* const context = host.new_context(device);
    CHECK(host.launch().context == context);
    CHECK(host.launch({.device = device}).context == context);
    CHECK(host.engine.device().index == device);
    succeeds(host.cuCtxDestroy(context));
  }
  CHECK(host.engine.counters().compiles == 1);
  CHECK(host.journal().loads.size() == 3);
  CHECK(host.journal().primary_contexts_made == std::array{0, 0});
}

TEST_CASE("a context that another thread destroyed is an error and not a move to another", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  auto* const context = host.new_context(1);
  host.launch();
  std::thread([&] { host.cuCtxDestroy(context); }).join();
  CHECK_THROWS_WITH(host.launch(), ContainsSubstring("make a live one current, or name a device"));
  CHECK(host.launch({.device = 1}).device == 1);
}

TEST_CASE("after a device reset a kernel is loaded again and not compiled again", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  host.use_device(1);
  host.launch();
  std::optional<Buffer> old_buffer = host.engine.allocate(f32, 4);
  succeeds(host.cuDevicePrimaryCtxReset(1));

  CHECK(host.launch().device == 1);
  CHECK(host.engine.counters().compiles == 1);
  CHECK(host.journal().loads.size() == 2);

  const Buffer new_buffer = host.engine.upload(std::vector{1.0F, 2.0F, 3.0F, 4.0F});
  REQUIRE(new_buffer.data() == old_buffer->data());
  CHECK_THROWS_WITH(old_buffer->read<float>(), ContainsSubstring("reset"));
  CHECK_THROWS_WITH(old_buffer->write(std::array<std::byte, 16>{}), ContainsSubstring("reset"));
  old_buffer.reset();
  CHECK(new_buffer.read<float>().at(3) == 4);
}

TEST_CASE("more than 48 KiB of shared memory is opted into up to each device's limit", "[devices]") {
  if (ran_against_the_double()) return;
  CudaHost host({.architectures = {80, 90}});
  const auto tile = host.engine
                        .load_source("tile", R"(#pragma oncejit kernel tile
    __global__ void tile(float* out) {
      __shared__ float fixed[1024];
      fixed[threadIdx.x] = out[threadIdx.x];
      __syncthreads();
      out[0] = fixed[blockIdx.x];
    })")
                        .specialize();
  for (const auto& [device, kibibytes] : {std::pair(0, 163U), std::pair(1, 227U)}) {
    const std::size_t most = (kibibytes * 1024) - 4096;
    tile.launch({.shared_bytes = most, .device = device}, nullptr);
    CHECK(host.journal().launches.back().shared_bytes == most);
    CHECK_THROWS_WITH(tile.launch({.shared_bytes = most + 1, .device = device}, nullptr),
                      ContainsSubstring(base::format("this device has {}", most)));
  }
}

TEST_CASE("launch attributes reach the driver and overlap is dropped where there is none", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host({.architectures = {80, 90}});
  const auto attributes =
      host.launch({.grid = {4, 4}, .device = 1, .cluster = {2, 4}, .cooperative = true, .overlap = true})
          .attributes;
  const auto [x, y, z] = attributes.at(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim;
  CHECK(std::array{x, y, z} == std::array{2U, 4U, 1U});
  CHECK(attributes.at(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative == 1);
  CHECK(attributes.at(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            .programmaticStreamSerializationAllowed == 1);
  CHECK(host.launch({.device = 0, .overlap = true}).attributes.empty());
  CHECK_THROWS_WITH(host.launch({.grid = 2, .device = 0, .cluster = 2}), ContainsSubstring("sm_90 or later"));
  CHECK_THROWS_WITH(host.launch({.grid = 3, .device = 1, .cluster = 2}),
                    ContainsSubstring("must divide the grid"));
}

TEST_CASE("a driver as old as NVRTC's major version loads its code and an older one is named", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  const std::string nvrtc = host.scale.compile(Target("sm_90")).binary->record.compiler;
  const int major = std::stoi(nvrtc.substr(nvrtc.find(' ')));
  host.fake_cuda_set_up({.version = ((major - 1) * 1000) + 80});
  CHECK_THROWS_WITH(host.launch(), ContainsSubstring(base::format(
                                       "{} made it, and the driver is for CUDA {}.8", nvrtc, major - 1)));
  host.fake_cuda_set_up({.version = major * 1000});
  CHECK_NOTHROW(host.launch());
}

TEST_CASE("a miss or a buffer's end does not spoil a capture on any thread", "[devices]") {
  if (ran_against_the_double()) return;
  const CudaHost host;
  host.use_device(0);
  auto* const stream = host.new_stream();
  succeeds(host.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(host.launch({.stream = stream}).stream == stream);
  std::thread([&] { host.scale.prepare(1); }).join();
  CHECK_NOTHROW(host.engine.allocate(f32, 1, 1));
  CHECK(host.journal().allocations == 0);
  succeeds(host.cuStreamEndCapture(stream, nullptr));

  // The thread's own mode is back, so the host's unsafe call is still caught.
  succeeds(host.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUdeviceptr memory = 0;
  CHECK(host.cuMemAlloc(&memory, 1) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK(host.cuStreamEndCapture(stream, nullptr) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_CASE("a process that exits while other threads launch keeps its exit status", "[devices]") {
  require_compiler(Platform::cuda);
  const std::string mode = GENERATE("static", "local", "thread", "compiling");
  const Sandbox sandbox;
  for (int repeat = 0; repeat < (mode == "compiling" ? 3 : 20); ++repeat) {
    const auto finished = base::run({{build_dir() / "oncejit_exit_while_launching", mode},
                                     {{"LD_LIBRARY_PATH", build_dir() / "fake_cuda"},
                                      {"ONCEJIT_CACHE_DIR", sandbox.cache_dir()},
                                      {"TSAN_OPTIONS", "halt_on_error=1:atexit_sleep_ms=0"},
                                      {"ONCEJIT_EMULATE", std::nullopt}}});
    CAPTURE(mode, repeat, finished.errors);
    REQUIRE(finished.status == 7);
  }
}

}  // namespace oncejit::test
