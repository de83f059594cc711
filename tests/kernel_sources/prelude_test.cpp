#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ops/indices.hpp"
#include "support/kernel_body.hpp"

namespace {

using namespace oncejit;
using Catch::Matchers::ContainsSubstring;
using test::KernelBody;

const std::string with_prelude = "#include <oncejit/device.cuh>\nusing namespace oncejit;\n";

/// A 16-bit format by its definition, in `double`.
struct NarrowFormat {
  std::string name;
  int fraction_bits;

  [[nodiscard]] unsigned infinity() const { return 0x7fffU >> fraction_bits << fraction_bits; }

  /// Infinity comes out as the power of two after the largest number, which is how rounding treats it.
  [[nodiscard]] double magnitude(unsigned bits) const {
    const int exponent = static_cast<int>((bits & 0x7fffU) >> fraction_bits);
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const unsigned significand = (bits % (1U << fraction_bits)) + (exponent > 0 ? 1U << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }
};

NarrowFormat each_narrow_format() { return GENERATE(NarrowFormat{"f16", 10}, NarrowFormat{"bf16", 7}); }

}  // namespace

TEST_CASE("all 65,536 patterns of f16 and bf16 widen exactly") {
  const auto format = each_narrow_format();
  KernelBody body(
      format.name + " value; value.bits = blockIdx.x * 256 + threadIdx.x; out[value.bits] = value;",
      with_prelude);
  const auto out = body.run<float>({.grid = 256, .block = 256}, 65536);
  std::vector<unsigned> wrong;
  for (unsigned bits = 0; bits < 65536; ++bits) {
    const unsigned rest = bits & 0x7fffU;
    const double magnitude = rest == format.infinity() ? INFINITY : format.magnitude(bits);
    const bool right = rest > format.infinity()
                           ? std::isnan(out[bits])
                           : std::abs(out[bits]) == magnitude && std::signbit(out[bits]) == (bits != rest);
    if (!right) wrong.push_back(bits);
  }
  CAPTURE(format.name);
  CHECK(wrong.empty());
}

TEST_CASE("floats round to the nearest f16 and bf16, and every tie to the even one") {
  const auto format = each_narrow_format();
  std::vector<unsigned> in;
  std::vector<unsigned> expected;
  const auto expect = [&](float value, unsigned bits) {
    in.insert(in.end(), {std::bit_cast<unsigned>(value), std::bit_cast<unsigned>(-value)});
    expected.insert(expected.end(), {bits, bits | 0x8000U});
  };
  for (unsigned bits = 0; bits < format.infinity(); ++bits) {
    const auto tie = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
    expect(static_cast<float>(format.magnitude(bits)), bits);
    expect(std::nextafter(tie, 0.0F), bits);
    expect(tie, bits + (bits % 2));
    expect(std::nextafter(tie, INFINITY), bits + 1);
  }
  expect(std::numeric_limits<float>::denorm_min(), 0);
  expect(std::numeric_limits<float>::max(), format.infinity());
  expect(INFINITY, format.infinity());
  in.insert(in.end(), {0x7f800001, 0x7fc00000, 0xffffffff});

  KernelBody body("out[blockIdx.x] = " + format.name + "(__uint_as_float(in[blockIdx.x])).bits;",
                  with_prelude);
  const auto out = body.run<unsigned>({.grid = in.size()}, in.size(), in);
  const std::size_t first_wrong = std::ranges::mismatch(expected, out).in1 - expected.begin();
  CAPTURE(format.name, in[first_wrong], out[first_wrong]);
  CHECK(first_wrong == expected.size());
  for (std::size_t nan = expected.size(); nan < in.size(); ++nan)
    CHECK((out[nan] & 0x7fffU) > format.infinity());
}

TEST_CASE("the prelude's shuffles and reductions agree with a plain loop") {
  KernelBody body(R"(
      const int thread = thread_in_block();
      const T value = in[thread];
      out += 7 * thread;
      out[0] = warp_id() * 1000 + lane_id();
      out[1] = shuffle(value, warp_size - 1 - lane_id());
      out[2] = shuffle_xor(value, 5);
      out[3] = warp_reduce(value, Sum());
      out[4] = warp_reduce<8>(value, Max());
      out[5] = block_reduce<192>(value, Sum());
      out[6] = block_reduce<192>(-value, Sum());)",
                  with_prelude);
  std::mt19937 random(1);
  std::vector<double> in(192);
  for (auto& value : in) value = static_cast<double>(random()) - 2e9;  // whole numbers, so sums are exact
  const auto out = body.run<double>({.block = {16, 4, 3}}, 7 * in.size(), in);

  const int lanes = body.lanes();
  const double total = std::accumulate(in.begin(), in.end(), 0.0);
  for (int thread = 0; thread < 192; ++thread) {
    const int warp = thread / lanes;
    const double* own = &in[warp * lanes];
    const double* eight = &in[thread - (thread % 8)];
    const std::vector expected{(warp * 1000.0) + (thread % lanes),
                               own[lanes - 1 - (thread % lanes)],
                               in[thread ^ 5],
                               std::accumulate(own, own + lanes, 0.0),
                               *std::max_element(eight, eight + 8),
                               total,
                               -total};
    REQUIRE(std::vector(&out[7 * thread], &out[7 * thread] + 7) == expected);
  }
}

TEST_CASE("divide agrees with integer division over the whole range") {
  constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
  std::mt19937_64 random(2);
  const auto any_size = [&] { return static_cast<std::int64_t>((random() >> 33U) >> (random() % 31)); };
  std::vector<std::int64_t> divisors{1, 2, 3, 7, 1024, 65537, std::int64_t{1} << 30, most};
  while (divisors.size() < 500) divisors.push_back(std::max<std::int64_t>(any_size(), 1));

  std::vector<std::int64_t> in;
  std::vector<std::int64_t> expected;
  for (const std::int64_t divisor : divisors) {
    const auto prepared = ops::divisor_of(divisor);
    const auto multiplier = static_cast<std::int64_t>(prepared.multiplier);
    const auto shift = static_cast<std::int64_t>(prepared.shift);
    const std::int64_t last = most / divisor * divisor;
    for (const std::int64_t dividend :
         {std::int64_t{0}, divisor - 1, divisor, last - 1, last, most, any_size()}) {
      in.insert(in.end(), {dividend, divisor, multiplier, shift});
      expected.insert(expected.end(), {dividend / divisor, dividend % divisor});
    }
  }
  KernelBody body(R"(
      in += 4 * blockIdx.x;
      const Quotient quotient = divide(in[0], {u32(in[1]), u32(in[2]), u32(in[3])});
      out[2 * blockIdx.x] = quotient.whole, out[2 * blockIdx.x + 1] = quotient.rest;)",
                  with_prelude);
  CHECK((body.run<std::int64_t>({.grid = in.size() / 4}, expected.size(), in) == expected));
}

TEST_CASE("vectors load, convert and store every element") {
  KernelBody body(R"(
      const int at = 4 * threadIdx.x;
      auto narrow = convert<bf16>(threadIdx.x == 0 ? load(in + at) : load_once(in + at));
      narrow.set_two(0, narrow[0], narrow[1] + 100);
      store(out + at, convert<float>(narrow));)",
                  with_prelude);
  CHECK(body.run<float>({.block = 2}, 8, {1, 2, 3, 257, 5, 6, 7, 259}) ==
        std::vector<float>{1, 102, 3, 256, 5, 106, 7, 260});
}

TEST_CASE("an unaligned load gives the elements from any offset") {
  KernelBody body(R"(
      const auto* halves = reinterpret_cast<const u16*>(in) + threadIdx.x;
      const auto wide = load_unaligned(halves);
      for (int i = 0; i < 8; ++i) out[11 * threadIdx.x + i] = wide[i];
      const auto narrow = load_unaligned<u16, 2>(halves);
      out[11 * threadIdx.x + 8] = narrow[1] - 1;
      out[11 * threadIdx.x + 9] = load_unaligned<u16, 1>(halves + 1)[0];
      out[11 * threadIdx.x + 10] = load_unaligned(in + threadIdx.x / 2)[3] % 65536;)",
                  with_prelude);
  std::vector<int> in;
  std::vector<int> expected;
  for (int i = 0; i < 16; i += 2) in.push_back((100 + i) | ((101 + i) << 16));
  for (int start = 0; start < 9; ++start) {
    for (const int i : {0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 6 - (start % 2)}) expected.push_back(100 + start + i);
  }
  CHECK(body.run<int>({.block = 9}, expected.size(), in) == expected);
}

TEST_CASE("quick_tanh keeps its bound from tiny values to infinity") {
  KernelBody body("out[threadIdx.x] = quick_tanh(in[threadIdx.x]);", with_prelude);
  const std::vector<float> in{0, 1e-5F, -0.01F, 0.3F, -1, 2.5F, 9, -100, INFINITY, -INFINITY};
  const std::vector<float> out = body.run<float>({.block = in.size()}, in.size(), in);
  for (std::size_t i = 0; i < in.size(); ++i) {
    const double expected = std::tanh(static_cast<double>(in[i]));
    CHECK(std::abs(out[i] - expected) <= std::max(std::abs(expected) / 2048, 1e-6));
  }
}

// Not on a GPU, where a fault spoils the context for the rest of the process.
TEST_CASE("a failed requirement and a misaligned vector stop an emulated kernel") {
  KernelBody body(R"(
      ONCEJIT_REQUIRE(gridDim.x != 2, "two is too many");
      store(out + (gridDim.x == 3), load(in + (gridDim.x == 4)));)",
                  with_prelude, 32);
  const auto run = [&](int blocks) { return body.run<int>({.grid = blocks}, 8, std::vector<int>(8)); };
  CHECK_NOTHROW(run(1));
  CHECK_THROWS_WITH(run(2), ContainsSubstring("assertion failed: two is too many"));
  CHECK_THROWS_WITH(run(3), ContainsSubstring("misaligned address"));
  CHECK_THROWS_WITH(run(4), ContainsSubstring("misaligned address"));
}
