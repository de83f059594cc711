#include <barrier>
#include <cmath>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_adapters.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/process.hpp"
#include "support/sandbox.hpp"

using Catch::Matchers::ContainsSubstring;
using namespace oncejit;

namespace {

struct LaunchFixture {
  /// Gives a kernel that takes `(double* out, TYPE value)` and stores the value.
  Kernel echo(const std::string& type) {
    return engine
        .load_source("echo", R"(#pragma oncejit kernel echo
#pragma oncejit specialize T: f16 f32 f64 i8 i32 u32 i64 u64 bool
template <class T> __global__ void echo(double* out, T value) { *out = static_cast<double>(value + 0); })")
        .specialize_text({{"T", type}});
  }

  template <class T>
  double passed(const std::string& type, T value) {
    echo(type).launch({}, out, value);
    return out.read<double>()[0];
  }

  test::Sandbox sandbox;
  Engine engine{sandbox.options(
      GENERATE(filter([](int backend) { return backend != 64; }, from_range(test::backends()))))};
  Buffer out = engine.allocate(f64, 1);
};

}  // namespace

TEST_CASE("a number is converted to the parameter's type when no value is lost", "[launch]") {
  LaunchFixture fixture;
  CHECK(fixture.passed("i64", -5) == -5);
  CHECK(fixture.passed("i32", std::size_t{2147483647}) == 2147483647);
  CHECK(fixture.passed("i32", -2147483648LL) == -2147483648.0);
  CHECK(fixture.passed("i8", -128) == -128);
  CHECK(fixture.passed("u64", ~0ULL) == 0x1p64);
  CHECK(fixture.passed("bool", true) == 1);
  CHECK(fixture.passed("f32", 0.1) == 0.1F);
  CHECK(fixture.passed("f64", 0.1F) == 0.1F);
  CHECK(fixture.passed("f32", 3) == 3);
  CHECK(fixture.passed("f16", 1.5F) == 1.5);
  CHECK(fixture.passed("f32", -INFINITY) == -INFINITY);
}

TEST_CASE("an argument that the kernel would misread is an error", "[launch]") {
  LaunchFixture fixture;
  CHECK_THROWS_WITH(
      fixture.passed("i32", 2.0F),
      "echo(f64*, i32): argument 2 is f32, but the kernel takes i32; check the order, or convert it");
  CHECK_THROWS_WITH(fixture.passed("i32", 2147483648LL),
                    ContainsSubstring("is 2147483648, which i32 cannot hold"));
  CHECK_THROWS_WITH(fixture.passed("i8", -129), ContainsSubstring("cannot hold"));
  CHECK_THROWS_WITH(fixture.passed("u32", -1), ContainsSubstring("is -1, which u32 cannot hold"));
  CHECK_THROWS_WITH(fixture.passed("i64", ~0ULL), ContainsSubstring("is 18446744073709551615"));
  CHECK_THROWS_WITH(fixture.passed("bool", 2), ContainsSubstring("cannot hold"));
  CHECK_THROWS_WITH(fixture.passed("f32", 16777217), ContainsSubstring("cannot hold"));
  CHECK_THROWS_WITH(fixture.passed("f64", (1LL << 53) + 1), ContainsSubstring("cannot hold"));
  CHECK_THROWS_WITH(fixture.passed("f16", 1e5), ContainsSubstring("cannot hold"));
  CHECK_THROWS_WITH(fixture.passed("i64", fixture.out.data()), ContainsSubstring("argument 2 is void*"));
  CHECK_THROWS_WITH(fixture.passed("i64", std::array<int, 2>{}), ContainsSubstring("is struct of 8 bytes"));

  const Kernel echo = fixture.echo("i32");
  void* const memory = fixture.out.data();
  CHECK_THROWS_WITH(echo.launch({}, fixture.out), ContainsSubstring("takes 2 arguments, but 1 were given"));
  CHECK_THROWS_WITH(echo.launch({}, 0, 0), ContainsSubstring("argument 1 is i32, but the kernel takes f64*"));
  CHECK_THROWS_WITH(echo.launch({}, static_cast<float*>(memory), 0), ContainsSubstring("argument 1 is f32*"));
  CHECK_THROWS_WITH(echo.launch({}, static_cast<double**>(memory), 0),
                    ContainsSubstring("argument 1 is u64*"));
  STATIC_CHECK(!std::is_convertible_v<const Buffer*, Argument>);
  STATIC_CHECK(!std::is_convertible_v<std::vector<double>*, Argument>);
  STATIC_CHECK(!std::is_convertible_v<std::span<double>*, Argument>);
  STATIC_CHECK(std::is_convertible_v<std::array<double, 2>*, Argument>);
  CHECK_THROWS_WITH(echo.launch({}, static_cast<const double*>(memory), 0),
                    ContainsSubstring("may write to it"));
  CHECK(fixture.engine.counters().launches == 0);
  CHECK_NOTHROW(echo.launch({}, memory, 0));
}

TEST_CASE("a grid or block beyond CUDA's limits is an error, and an empty grid runs nothing", "[launch]") {
  LaunchFixture fixture;
  const auto launch = [&](const Launch& how) { fixture.echo("i32").launch(how, fixture.out, 1); };
  CHECK_THROWS_WITH(launch({.grid = -1}), ContainsSubstring("the grid is -1 x 1 x 1"));
  CHECK_THROWS_WITH(launch({.grid = 1LL << 32}), ContainsSubstring("the grid is 4294967296"));
  CHECK_THROWS_WITH(launch({.grid = {1, 65536}}), ContainsSubstring("65535"));
  CHECK_THROWS_WITH(launch({.block = 0}), ContainsSubstring("the block is 0"));
  CHECK_THROWS_WITH(launch({.block = {33, 32}}), ContainsSubstring("1024 threads"));
  CHECK_THROWS_WITH(launch({.shared_bytes = 1U << 30U}), ContainsSubstring("shared memory"));
  CHECK_THROWS_WITH(launch({.device = 99}), ContainsSubstring("99"));
  launch({.grid = {4, 0}});
  CHECK(fixture.engine.counters().launches == 0);
}

TEST_CASE("entry points of one module share one compile, and take structs and large shared memory",
          "[launch]") {
  LaunchFixture fixture;
  const Kernel first = fixture.engine
                           .load_source("two", R"(#pragma oncejit kernel add inner::staged
struct Pair { char small; double large; };
extern "C" __global__ void add(double* out, Pair pair) { *out = pair.small + pair.large; }
namespace inner {
__global__ void staged(double* out, int last) {
  extern __shared__ double stage[];
  if (threadIdx.x == 1) stage[last] = *out * 2;
  __syncthreads();
  if (threadIdx.x == 0) *out = stage[last];
}
})")
                           .specialize();
  struct Pair {
    char small;
    double large;
  };
  first.launch({}, fixture.out, Pair{3, 0.5});
  const std::size_t bytes = fixture.engine.device().max_shared_bytes;
  REQUIRE(bytes > 48 * 1024);
  first.entry("inner::staged").launch({.block = 2, .shared_bytes = bytes}, fixture.out, (bytes / 8) - 1);
  CHECK(fixture.out.read<double>()[0] == 7);
  CHECK(fixture.engine.counters().compiles == 1);
}

TEST_CASE("threads that launch together compile each specialization once, and every launch is counted",
          "[launch]") {
  LaunchFixture fixture;
  constexpr int thread_count = 8;
  const Template scale = fixture.engine.load_source("scale", test::scale_source);
  const Buffer data = fixture.engine.upload(std::vector<float>(thread_count, 1));
  std::barrier together(thread_count);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, own = static_cast<float*>(data.data()) + thread] {
      together.arrive_and_wait();
      for (int step = 0; step < 20; ++step) {
        scale.specialize({{"T", f32}, {"block_size", 64 << (step % 2)}}).launch({}, own, own, 2, 1);
      }
    });
  }
  threads.clear();
  CHECK(data.read<float>() == std::vector<float>(thread_count, 1 << 20));
  CHECK(scale.counters().compiles == 2);
  CHECK(scale.counters().launches == thread_count * 20);
  CHECK(scale.counters().memory_hits == (thread_count * 20) - 2);
}

TEST_CASE("different keys compile at the same time", "[launch]") {
  test::require_compiler(Platform::cuda);
  const test::Sandbox sandbox;
  // Each compile waits here for the other, so compiles that took turns would never end.
  std::barrier both_started(2);
  Options options = sandbox.options();
  options.on_event = [&](const Event& event) {
    if (event.kind == Event::Kind::compile_started) both_started.arrive_and_wait();
  };
  Engine engine(options);
  const Template scale = engine.load_source("scale", test::scale_source);
  std::jthread other([&] { scale.specialize({{"T", f16}}).compile(Target("sm_90")); });
  scale.specialize({{"T", f32}}).compile(Target("sm_90"));
  other.join();
  CHECK(engine.counters().compiles == 2);
}

TEST_CASE("a kernel works after its engine is gone", "[launch]") {
  const test::Sandbox sandbox;
  const Kernel kernel = Engine({.cache_dir = sandbox.cache_dir(), .emulate = 32})
                            .load_source("scale", test::scale_source)
                            .specialize({{"T", f32}});
  float value = 3;
  kernel.launch({}, &value, &value, 2, 1);
  CHECK(value == 6);
}

TEST_CASE("without a GPU, a launch says so instead of emulating", "[launch]") {
  if (test::has_gpu()) SKIP("needs a machine with no GPU");
  const test::Sandbox sandbox;
  Engine engine(sandbox.options(test::gpu));
  CHECK(engine.devices().empty());
  CHECK_THROWS_WITH(engine.load_source("scale", test::scale_source).specialize({{"T", f32}}).prepare(),
                    ContainsSubstring("no NVIDIA GPU") && ContainsSubstring("ONCEJIT_EMULATE"));
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // they replace the same functions
TEST_CASE("a hit allocates nothing and takes no lock", "[launch]") {
  CHECK(base::run({.arguments = {test::build_dir() / "oncejit_hit_cost"}}).output ==
        "miss allocates locks\nhit\n");
}
#endif
