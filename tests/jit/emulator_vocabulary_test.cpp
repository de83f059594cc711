// CUDA's vocabulary. Where there is a GPU these run on it too, which checks the expectations themselves.
#include <bit>
#include <cmath>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "support/kernel_body.hpp"

using namespace oncejit;
using test::KernelBody;

TEST_CASE("every thread of a three-dimensional launch runs once, and knows where it is") {
  KernelBody body(R"(
      const dim3 grid = gridDim;
      const int block = blockIdx.x + grid.x * (blockIdx.y + grid.y * blockIdx.z);
      const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
      const int place = block * blockDim.x * blockDim.y * blockDim.z + thread;
      out[place] += place + grid.z;)");
  const auto out = body.run<int>({.grid = {2, 3, 4}, .block = {5, 3, 2}}, 720);
  for (int i = 0; i < 720; ++i) REQUIRE(out[i] == i + 4);
}

TEST_CASE("a barrier orders shared memory, counts votes and does not wait for threads that have exited") {
  KernelBody body(R"(
      __shared__ int values[1024];
      const int thread = threadIdx.x;
      values[thread] = thread + blockIdx.x;
      out += 4 * (blockIdx.x * 1024 + thread);
      out[0] = __syncthreads_count(thread % 3 == 0);
      out[1] = !!__syncthreads_and(thread != 700) + 2 * !!__syncthreads_and(1) +
               4 * !!__syncthreads_or(thread == 700) + 8 * !!__syncthreads_or(0);
      out[2] = values[1023 - thread];
      if (thread % 5 == 0 || thread >= 900) return;
      __syncthreads();
      out[3] = 1;)");
  const auto out = body.run<int>({.grid = 2, .block = 1024}, 8192);
  for (int i = 0; i < 2048; ++i) {
    const int thread = i % 1024;
    const std::vector expected{342, 6, 1023 - thread + (i / 1024), thread % 5 != 0 && thread < 900 ? 1 : 0};
    REQUIRE(std::vector(&out[4 * i], &out[4 * i] + 4) == expected);
  }
}

TEST_CASE("shared memory may be declared in all the usual ways") {
  KernelBody body(R"(
      extern __shared__ /* a comment; */ __align__(16) T first[], second[];
      DYNAMIC(pairs);
      static __shared__ char odd;
      __shared__ alignas(64) char aligned[3];
      const char text[] = "extern __shared__ int x[];";
      first[threadIdx.x] = threadIdx.x * 10;
      if (threadIdx.x == 0) odd = aligned[0] = 1;
      __syncthreads();
      if (threadIdx.x > 0) return;
      out[0] = second[1], out[1] = pairs[1][0], out[2] = outer[3], out[3] = sizeof text;
      out[4] = reinterpret_cast<size_t>(aligned) % 64 + odd + aligned[0];)",
                  "#define DYNAMIC(name) extern __shared__ int name[][2]\nextern __shared__ int outer[];");
  CHECK(body.run<int>({.block = 4, .shared_bytes = 16}, 5) == std::vector{10, 20, 30, 27, 2});
}

TEST_CASE("shuffles read the lanes that CUDA defines, at every width") {
  KernelBody body(R"(
      const int thread = threadIdx.x, width = 1 << blockIdx.y, operand = blockIdx.x;
      const decltype(__activemask()) all = -1;
      out += 4 * ((blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + thread);
      out[0] = __shfl_sync(all, thread, operand + thread, width);
      out[1] = __shfl_up_sync(all, thread + 0.5, operand, width);
      out[2] = __shfl_down_sync(all, static_cast<long long>(thread) << 32, operand, width) >> 32;
      out[3] = __shfl_xor_sync(all, thread + 0.5f, operand, width);)");
  const int lanes = body.lanes();
  const int widths = std::countr_zero(static_cast<unsigned>(lanes)) + 1;
  const auto out = body.run<int>({.grid = {lanes, widths}, .block = 128}, 4 * 128 * lanes * widths);
  std::vector<int> expected;
  for (int width = 1; width <= lanes; width *= 2) {
    for (int operand = 0; operand < lanes; ++operand) {
      for (int thread = 0; thread < 128; ++thread) {
        const int first = thread / width * width;
        const auto unless_past = [&](int source) { return source < first + width ? source : thread; };
        expected.insert(expected.end(), {first + ((operand + thread) % width),
                                         thread - operand >= first ? thread - operand : thread,
                                         unless_past(thread + operand), unless_past(thread ^ operand)});
      }
    }
  }
  CHECK((out == expected));
}

TEST_CASE("votes count the lanes of their mask, also in a divergent or partial warp") {
  KernelBody body(R"(
      using Mask = decltype(__activemask());
      const int lane = threadIdx.x % warpSize;
      const Mask even = Mask(-1) / 3, mine = lane % 2 ? ~even : even;
      out += 2 * threadIdx.x;
      if (lane % 2) {
        out[0] = __ballot_sync(mine, lane < 6);
      } else {
        __syncwarp(mine);
        out[0] = __ballot_sync(mine, lane >= 4);
      }
      out[1] = !!__any_sync(mine, lane == 3) + 2 * !!__all_sync(mine, lane != 3);)");
  const int lanes = body.lanes();
  const auto out = body.run<std::uint64_t>({.block = lanes + 10}, 2 * (lanes + 10));
  for (int thread = 0; thread < lanes + 10; ++thread) {
    const std::uint64_t present = ~std::uint64_t{0} >> (64 - (thread < lanes ? lanes : 10));
    REQUIRE(out[2 * thread] == (thread % 2 == 1 ? 0b101010 : 0x5555555555555550 & present));
    REQUIRE(out[(2 * thread) + 1] == (thread % 2 == 1 ? 1 : 2));
  }
}

TEST_CASE("atomics give the old value and leave the new one") {
  KernelBody body(R"(
      const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
      atomicAdd(out + 1, atomicAdd(out, 1));
      atomicSub(out + 2, 2);
      atomicMax(out + 3, thread);
      atomicMin(reinterpret_cast<int*>(out + 4), -static_cast<int>(thread));
      atomicOr(out + 5, 1u << thread % 8);
      atomicXor(out + 6, thread + 1);
      atomicInc(out + 7, 6);
      atomicDec(out + 8, 6);
      if (atomicCAS(out + 9, 0, 5) == 0) atomicAdd(out + 10, 1);
      atomicAdd(out + 12, atomicExch(out + 11, 3));
      atomicAdd(reinterpret_cast<float*>(out + 13), 0.5f);)");
  CHECK(body.run<unsigned>({.grid = 2, .block = 50}, 14) ==
        std::vector<unsigned>{100, 4950, -200U, 99, -99U, 255, 100, 2, 5, 5, 1, 3, 297,
                              std::bit_cast<unsigned>(50.0F)});
}

TEST_CASE("arithmetic and bit intrinsics give CUDA's results") {
  // Each is computed on the device from `half`, which is 0.5, and `seven`.
  const std::vector<std::pair<std::string, double>> cases{
      {"expf(half)", std::exp(0.5)},
      {"__expf(half)", std::exp(0.5)},
      {"__logf(half)", std::log(0.5)},
      {"tanhf(half)", std::tanh(0.5)},
      {"erff(half)", std::erf(0.5)},
      {"rsqrtf(half)", std::sqrt(2.0)},
      {"sizeof(sqrt(half)) + sizeof(sqrt(1.0 * half))", 12},
      {"fmaf(1 + half / 2048, 1 + half / 2048, -1 - half / 1024) * 16777216", 1},
      {"max(half, __int_as_float(-1)) + min(__int_as_float(-1), half)", 1},
      {"min(-seven, 3) + max(1LL << 40, 1LL * seven) % 1000", 769},
      {"min(-seven, 3u) + abs(-seven)", 10},
      {"__saturatef(3 * half) + __saturatef(-half)", 1},
      {"__float2int_rn(5 * half) + __float2int_rd(-half) + __float2int_rz(half * 1e20f) / 1000000000", 3},
      {"__float_as_uint(half) >> 23", 126},
      {"__popc(-seven) + 100 * __clz(seven) + 10000 * __ffs(8 * seven)", 42930},
      {"__clz(seven - 7) + __clzll(seven) + __popcll(-1LL * seven)", 155},
      {"__brev(seven) >> 24", 0xe0},
      {"__byte_perm(0x04030201, seven, 0x5540)", 0x0701},
      {"__umul64hi(-1ULL, seven) + __umulhi(1u << 31, seven) + __mulhi(-seven, 2)", 8},
      {"make_float4(1, 2, half, 4).z + alignof(float4) + alignof(short2) + sizeof(int3)", 32.5},
  };
  std::string source = "const float half = __ldg(in); const int seven = in[1];\n";
  for (const auto& [expression, value] : cases) source += "*out++ = " + expression + ";\n";
  const auto out = KernelBody(source).run<double>({}, cases.size(), {0.5, 7});
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(cases[i].first, out[i]);
    CHECK(std::abs(out[i] - cases[i].second) < 1e-6);
  }
}

TEST_CASE("hints, system-wide atomics and the rarer math functions are known") {
  KernelBody body(R"(
      __builtin_assume(threadIdx.x < 1024);
      atomicAdd_system(out, 2.0F);
      out[1] = normcdff(in[0]), out[2] = scalbnf(3, 2) + llabs(llrintf(-2.5F)), out[3] = isnan(nanf(""));)");
  const auto out = body.run<float>({}, 4, {1});
  CHECK(std::abs(out[1] - 0.8413447F) < 1e-6F);
  CHECK(std::vector{out[0], out[2], out[3]} == std::vector<float>{2, 14, 1});
}
