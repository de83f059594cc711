// The real HIP device code against the double of the runtime, and against the runtime itself as far as that
// goes without a GPU. Each test runs in a process of its own, since a process has one runtime.
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/ops/paged_attention.hpp>
#include <oncejit/ops/rope.hpp>

#include "attention_arguments.hpp"
#include "base/environment.hpp"
#include "fake_cuda/bytes_of.hpp"
#include "fake_hip/fake_hip.hpp"
#include "fake_hip/required.hpp"
#include "jit/compilers/hiprtc_files.hpp"
#include "jit/devices/hip_api.hpp"
#include "support/rerun.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using doubles::bytes_of;
using jit::HipApi;

bool ran_in_own_process() {
  the_hip_double();
  return rerun_in_new_process().has_value();
}

/// A program that has loaded HIP from a folder of its own, as PyTorch does, beside an engine.
struct HipHost : HipApi {
  explicit HipHost(const fake_hip::Setup& setup = {}) : HipApi{base::Library(the_hip_double())} {
    fake_hip_set_up(setup);
  }

  [[nodiscard]] fake_hip::Journal journal() const {
    fake_hip::Journal copy;
    fake_hip_read(copy);
    return copy;
  }
  [[nodiscard]] int current() const {
    int device = -1;
    hipGetDevice(&device);
    return device;
  }

  /// Gives what the runtime saw, and checks that the thread's device is as it was.
  fake_hip::Launched launch(const Launch& how = {}) const {
    const int before = current();
    const auto count = journal().launches.size();
    scale.launch(how, nullptr, nullptr, 2.0F, 3);
    CHECK(current() == before);
    return journal().launches.at(count);
  }

  ONCEJIT_IMPORT(fake_hip_set_up);
  ONCEJIT_IMPORT(fake_hip_read);
  ONCEJIT_IMPORT(fake_hip_new_stream);
  ONCEJIT_IMPORT(fake_hip_begin_capture);
  ONCEJIT_IMPORT(fake_hip_end_capture);
  ONCEJIT_IMPORT(fake_hip_replay);

  Sandbox sandbox;
  Engine engine{sandbox.options(gpu)};
  Kernel scale = engine.load_source("scale", scale_source).specialize({{"T", f32}});
};

}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // they would judge AMD's code
TEST_CASE("the real HIP runtime has every function, and without a GPU it says so", "[hip]") {
  require_compiler(Platform::hip);
  const auto file = jit::find_rocm_library("libamdhip64");
  if (!file) SKIP("needs ROCm's libamdhip64");
  // conda-forge's build needs the libstdc++ beside it.
  if (rerun_in_new_process({{"LD_LIBRARY_PATH", file->parent_path()}})) return;
  const Sandbox sandbox;
  const Engine engine(sandbox.options(gpu));
  if (!engine.devices().empty()) SKIP("needs a machine with no GPU");
  CHECK((std::filesystem::exists("/dev/kfd") || std::filesystem::exists("/dev/dxg") ||
         !base::loaded_library("libamdhip64")));

  const HipApi hip{base::Library(*file)};
  int version = 0;
  hip.hipRuntimeGetVersion(&version);
  CHECK(version / 10'000'000 >= 6);
  CHECK(engine.devices().empty());
  CHECK_THROWS_WITH(engine.device({Platform::hip, 0}),
                    ContainsSubstring("no AMD GPU can be used") && ContainsSubstring("(hipErrorNoDevice)"));
  CHECK_THROWS_WITH(engine.device(), ContainsSubstring("no AMD GPU") && ContainsSubstring("no NVIDIA GPU"));
}
#endif

TEST_CASE("two AMD GPUs of one architecture cost one compile and a load each, whatever their features",
          "[hip]") {
  if (ran_in_own_process()) return;
  const HipHost host({.architectures = {"gfx942:sramecc+:xnack-", "gfx942:sramecc+:xnack+"}});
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

TEST_CASE("AMD GPUs are described as they report themselves, and two architectures cost a compile each",
          "[hip]") {
  if (ran_in_own_process()) return;
  const HipHost host({.architectures = {"gfx90a:sramecc+:xnack-", "gfx1100"}});
  const auto facts = [&](int index) {
    const DeviceInfo it = host.engine.devices().at(index);
    return std::tuple(it.name, it.target.name(), it.features, it.warp_size, it.multiprocessors,
                      it.max_shared_bytes);
  };
  CHECK(facts(0) == std::tuple("Double 0", "gfx90a", "sramecc+:xnack-", 64, 2, 65536U));
  CHECK(facts(1) == std::tuple("Double 1", "gfx1100", "", 32, 2, 65536U));
  for (const int device : {0, 1, 0, 1}) CHECK(host.launch({.device = device}).device == device);
  CHECK(host.engine.counters().compiles == 2);
  CHECK(host.journal().loads == std::vector{0, 1});
  CHECK_THROWS_WITH(host.launch({.device = 2}), ContainsSubstring("there is no device 2"));
}

TEST_CASE("an AMD GPU that HIPRTC does not know is an error, and so is code too new for the runtime",
          "[hip]") {
  if (ran_in_own_process()) return;
  const HipHost host({.architectures = {"gfx999:xnack-", "gfx942"}, .newest_code_object = 3});
  CHECK_THROWS_WITH(host.launch(), ContainsSubstring("does not know gfx999") && ContainsSubstring("gfx942"));
  CHECK_THROWS_WITH(host.launch({.device = 1}),
                    ContainsSubstring(host.engine.compiler(Platform::hip).description +
                                      " made it, and the runtime is HIP 6.3"));
}

TEST_CASE("HIP gets the launch's sizes and each argument in its parameter's type", "[hip]") {
  if (ran_in_own_process()) return;
  const HipHost host;
  const Buffer buffer = host.engine.upload(std::vector{1.0F, 2.0F}, 1);
  CHECK(buffer.read<float>() == std::vector{1.0F, 2.0F});
  host.scale.launch({.grid = {1, 2, 3}, .block = {4, 5, 6}, .shared_bytes = 7, .overlap = true}, buffer,
                    nullptr, 0.5, std::int8_t{-2});
  const auto launched = host.journal().launches.at(0);
  CHECK(launched.grid_and_block == std::array<unsigned, 6>{1, 2, 3, 4, 5, 6});
  CHECK(launched.shared_bytes == 7);
  CHECK(launched.arguments ==
        std::vector{bytes_of(buffer.data()), bytes_of(0LL), bytes_of(0.5F), bytes_of(-2LL)});
  CHECK(!launched.cooperative);
  CHECK(host.launch({.cooperative = true}).cooperative);
  CHECK_THROWS_WITH(host.scale.launch({}, buffer, nullptr, 1.0F, 0.5), ContainsSubstring("argument 4"));

  CHECK_THROWS_WITH(host.engine.allocate(f32, 1ULL << 40U, 1), ContainsSubstring("hipErrorOutOfMemory"));
  CHECK(host.hipGetLastError() == HipApi::Result::success);
  CHECK(host.current() == 0);
}

TEST_CASE("work goes to the HIP stream's device or else the named one or else the current one", "[hip]") {
  if (ran_in_own_process()) return;
  const HipHost host;
  auto* const stream = host.fake_hip_new_stream();
  host.hipSetDevice(1);
  auto* const per_thread = reinterpret_cast<Stream>(HipApi::per_thread_stream);
  for (auto* const given : {Stream(), reinterpret_cast<Stream>(HipApi::legacy_stream), per_thread}) {
    CHECK(host.launch({.stream = given}).device == 1);
    const auto named = host.launch({.stream = given, .device = 0});
    CHECK(std::pair(named.device, named.stream) == std::pair(0, given == per_thread ? given : nullptr));
  }
  const auto launched = host.launch({.stream = stream});
  CHECK(std::pair(launched.device, launched.stream) == std::pair(0, stream));
  CHECK_THROWS_WITH(host.launch({.stream = stream, .device = 1}),
                    ContainsSubstring("the stream belongs to device 0"));

  const auto launch_three = [&] {
    for (int i = 0; i < 3; ++i) host.launch({.stream = stream});
  };
  CHECK(time_on(host.engine.device(0), stream, launch_three) == std::chrono::milliseconds(3));
  CHECK(host.journal().events == 0);
  CHECK(host.current() == 1);
}

TEST_CASE("a launch that an AMD GPU cannot run is refused with the limit that it breaks", "[hip]") {
  if (ran_in_own_process()) return;
  HipHost host;
  const auto tile = host.engine
                        .load_source("tile", R"(#pragma oncejit kernel tile
    __global__ void __launch_bounds__(256) tile(float* out) {
      __shared__ float fixed[1024];
      fixed[threadIdx.x] = out[threadIdx.x];
      __syncthreads();
      out[0] = fixed[blockIdx.x];
    })")
                        .specialize();
  const auto launch = [&](const Launch& how) { tile.launch(how, nullptr); };
  launch({.grid = (1 << 24) - 1, .block = 256, .shared_bytes = 61440});
  CHECK_THROWS_WITH(launch({.grid = 1 << 24, .block = 256}), ContainsSubstring("fewer than 2^32 threads"));
  CHECK_THROWS_WITH(launch({.block = 257}), ContainsSubstring("launch bounds allow 256"));
  CHECK_THROWS_WITH(launch({.shared_bytes = 61441}), ContainsSubstring("this device has 61440"));
  CHECK_THROWS_WITH(launch({.grid = 2, .cluster = 2}), ContainsSubstring("AMD GPUs have no clusters"));
  CHECK(host.journal().launches.size() == 1);
}

TEST_CASE("a miss does not spoil a HIP capture, and the graph outlives the engine and its cache", "[hip]") {
  if (ran_in_own_process()) return;
  const HipHost host;
  auto* const stream = host.fake_hip_new_stream();
  host.fake_hip_begin_capture(stream);
  {
    const Sandbox sandbox;
    Engine engine(sandbox.options(gpu));
    const Kernel scale = engine.load_source("scale", scale_source).specialize({{"T", f32}});
    scale.launch({.stream = stream}, nullptr, nullptr, 1.0F, 1);
    std::thread([&] { scale.prepare(1); }).join();
    CHECK_NOTHROW(engine.allocate(f32, 1));
    CHECK_THROWS_WITH(scale.launch({.stream = stream, .cooperative = true}, nullptr, nullptr, 1.0F, 1),
                      ContainsSubstring("launch it outside the capture"));
    CHECK_THROWS_WITH(time_on(engine.device(), stream, [] {}), ContainsSubstring("time the graph's replay"));
  }
  CHECK(host.fake_hip_end_capture(stream));
  CHECK(host.journal().allocations == 0);
  CHECK(host.journal().launches.empty());
  host.fake_hip_replay(stream);
  CHECK(host.journal().launches.size() == 1);

  // The thread's own mode is back, so the host's unsafe call is still caught.
  host.fake_hip_begin_capture(stream);
  void* memory = nullptr;
  CHECK(host.hipMalloc(&memory, 1) != HipApi::Result::success);
  CHECK(!host.fake_hip_end_capture(stream));
}

TEST_CASE("the vendor follows from the tensors, and a sweep of shapes costs one compile for each", "[hip]") {
  require_compiler(Platform::cuda);
  the_hip_double();
  if (rerun_in_new_process({{"LD_LIBRARY_PATH", build_dir() / "fake_cuda"}})) return;
  HipHost host;
  const bool uses_cuda = GENERATE(false, true);  // the second turn finds the first one's driver loaded
  CHECK(host.engine.device().target == Target(uses_cuda ? "sm_90" : "gfx942"));
  if (uses_cuda) return;

  const ops::Rope rope(host.engine);
  std::vector<std::uint16_t> memory(1U << 20U);
  for (const Platform platform : {Platform::hip, Platform::cuda}) {
    for (const std::int64_t seq : {1, 16, 17, 1000}) {
      const auto tensor = [&](std::size_t first, std::initializer_list<std::int64_t> shape) {
        return ops::Tensor(&memory[first + (seq % 2)], bf16, shape, {}, {platform, 1});
      };
      const auto q = tensor(1U << 19U, {1, 1 + (seq % 3), seq, 128});
      rope.forward({.q = q, .cos = tensor(0, {seq, 128}), .sin = tensor(0, {seq, 128}), .q_out = q});
    }
    CHECK(host.journal().launches.size() == 4);
    CHECK(host.engine.counters().compiles == (platform == Platform::hip ? 1 : 2));
  }
}

TEST_CASE("attention on gfx942 takes whole wavefronts, and one compile for a sweep of shapes", "[hip]") {
  if (ran_in_own_process()) return;
  HipHost host;
  const ops::PagedAttention attention(host.engine);
  std::uintptr_t address = 0;  // the double reads no tensor
  const auto tensor = [&](DType dtype, std::initializer_list<std::int64_t> shape) {
    return ops::Tensor(reinterpret_cast<void*>(address += 1ULL << 36U), dtype, shape, {}, {Platform::hip, 0});
  };
  for (const std::int64_t size : {1, 2, 3, 16, 17, 64}) {
    const auto pages = [&] { return tensor(f16, {100 * size, 8 * size, size, 64}); };
    ops::PagedAttentionArguments arguments{.q = tensor(f16, {size, size * size, 64}),
                                           .cache = {pages(), pages()},
                                           .block_table = tensor(i32, {size, 10 * size}),
                                           .seq_lens = tensor(i32, {size}),
                                           .out = tensor(f16, {size, size * size, 64})};
    arguments.workspace = tensor(f32, {ops::PagedAttention::workspace_size(arguments)});
    const auto earlier = host.journal().launches.size();
    attention.forward(arguments);
    CHECK(host.journal().launches.at(earlier).grid_and_block[3] == portable::attention_warps * 64);
  }
  CHECK(host.engine.counters().compiles == 1);
}

TEST_CASE("a process that exits while other threads call HIP keeps its exit status", "[hip]") {
  the_hip_double();
  const Sandbox sandbox;
  for (const char* mode : {"static", "local", "thread", "static", "local", "thread", "compiling"}) {
    const auto finished = base::run(
        {{build_dir() / "oncejit_exit_while_launching", mode},
         {{"LD_PRELOAD", "fake_hip/libamdhip64.so.6"},  // relative, since the variable cannot hold a space
          {"ONCEJIT_CACHE_DIR", sandbox.cache_dir()},
          {"ASAN_OPTIONS",
           base::environment("ASAN_OPTIONS").value_or("") + ":verify_asan_link_order=0:detect_leaks=0"},
          {"TSAN_OPTIONS", base::environment("TSAN_OPTIONS").value_or("") + ":atexit_sleep_ms=0"},
          {"ONCEJIT_EMULATE", std::nullopt}},
         true,
         build_dir()});
    CAPTURE(mode, finished.errors);
    REQUIRE(finished.status == 7);
  }
}

}  // namespace oncejit::test
