// The emulator goes from a register to the element that it holds. These tests go the other way, by the
// formulas of the PTX manual and of AMD's matrix instruction calculator, so that the two cannot share a slip.
#include <array>
#include <functional>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/matrix_units.hpp"

namespace {

using namespace oncejit;

constexpr std::string_view source = R"(
#include <oncejit/matrix.cuh>
#pragma oncejit kernel instruction tiles
#pragma oncejit specialize T: f16 bf16
using namespace oncejit;

template <class Format>
ONCEJIT_DEVICE void execute(Float16<Format>, float* d, const u32* a, const u32* b) {
#if defined(ONCEJIT_MMA)
  detail::mma_16x8x16<Format>(*(float(*)[4])d, *(const u32(*)[4])a, *(const u32(*)[2])b);
#elif defined(ONCEJIT_MFMA)
  detail::mfma_16x16x16<Format>(*(float(*)[4])d, *(const u32(*)[2])a, *(const u32(*)[2])b);
#else
  detail::wmma_16x16x16<Format>(*(float(*)[8])d, *(const u32(*)[8])a, *(const u32(*)[8])b);
#endif
}

template <class T>
__global__ void instruction(float* d, const T* a, const T* b) {
  execute(T(), d + lane_id() * 8, (const u32*)a + lane_id() * 8, (const u32*)b + lane_id() * 8);
}

// out = x y^T y^T, so that a product serves as an operand.
template <class T>
__global__ void tiles(float* out, const float* x, const float* y) {
  tile::Operand<T> left, right;
  tile::Sums first{}, second{};
  const auto each_pair = [](auto visit) {
    for (int l = 0; l < tile::lines; ++l)
      for (int p = 0; p < tile::positions; p += 2)
        visit(l, p, tile::line(l) * 16 + tile::position(p), tile::line(l) * 16 + tile::position(p + 1));
  };
  each_pair([&](int l, int p, int i, int j) { left.set_two(l, p, x[i], x[j]), right.set_two(l, p, y[i], y[j]); });
  tile::multiply_add(first, left, right);
  each_pair([&](int l, int p, int, int) { left.set_two(l, p, first.values[l][p], first.values[l][p + 1]); });
  tile::multiply_add(second, left, right);
  each_pair([&](int l, int p, int i, int j) { out[i] = second.values[l][p], out[j] = second.values[l][p + 1]; });
}
)";

/// Small whole numbers, row by row, so that every product is exact.
using Matrix = std::array<float, 256>;

Matrix random_matrix(std::mt19937& random) {
  Matrix matrix{};
  for (float& value : matrix) value = static_cast<float>(random() % 7) - 3;
  return matrix;
}

Matrix times_transposed(const Matrix& left, const Matrix& right) {
  Matrix product{};
  for (int i = 0; i < 16 * 256; ++i) product[i / 16] += left[(i / 256 * 16) + (i % 16)] * right[i % 256];
  return product;
}

struct Register {
  int lane;
  int number;
};

/// Where A[i][k], B[k][j] and D[i][j] lie. An odd k has the upper half of its register.
struct Layout {
  int columns;
  std::function<Register(int i, int k)> a;
  std::function<Register(int j, int k)> b;
  std::function<Register(int i, int j)> d;
  bool repeated = false;  // A and B again, 16 lanes on
};

Layout layout_of(const DeviceInfo& device, const test::MatrixUnits& units) {
  if (device.warp_size == 64) {
    const auto operand = [](int line, int k) { return Register{(16 * (k / 4)) + line, k / 2 % 2}; };
    return {16, operand, operand, [](int i, int j) { return Register{(16 * (i / 4)) + j, i % 4}; }};
  }
  if (device.target.platform() == Platform::hip || !units.options.compiler_options.empty()) {
    const auto operand = [](int line, int k) { return Register{line, k / 2}; };
    return {16, operand, operand, [](int i, int j) { return Register{(16 * i % 32) + j, i / 2}; }, true};
  }
  return {8, [](int i, int k) { return Register{(i % 8 * 4) + (k % 8 / 2), (i / 8) + (k / 8 * 2)}; },
          [](int j, int k) { return Register{(j * 4) + (k % 8 / 2), k / 8}; },
          [](int i, int j) { return Register{(i % 8 * 4) + (j / 2), (i / 8 * 2) + (j % 2)}; }};
}

/// Eight registers for each lane.
Buffer spread(const Engine& engine, DType dtype, const Matrix& matrix, int lines,
              const std::function<Register(int, int)>& place, bool repeated) {
  std::vector<std::uint16_t> halves(std::size_t{64} * 16);
  for (int element = 0; element < lines * 16; ++element) {
    const auto [lane, number] = place(element / 16, element % 16);
    for (const int holder : {lane, repeated ? lane + 16 : lane})
      write_float(dtype, matrix[element], &halves[(holder * 16) + (number * 2) + (element % 2)]);
  }
  Buffer buffer = engine.allocate(dtype, halves.size());
  buffer.write(std::as_bytes(std::span(halves)));
  return buffer;
}

}  // namespace

TEST_CASE("each matrix instruction has its vendor's layout, and tiles multiply on it") {
  const auto units = test::MatrixUnits::each();
  const DType dtype = GENERATE(f16, bf16);
  const test::Sandbox sandbox;
  Engine engine(sandbox.options(units.backend));
  const Kernel kernel = engine.load_source("matrix", source, units.options).specialize({{"T", dtype}});
  const Launch warp{.block = engine.device().warp_size};
  const Layout layout = layout_of(engine.device(), units);
  std::mt19937 random(7);
  const Matrix a = random_matrix(random);
  const Matrix b = random_matrix(random);
  const Matrix product = times_transposed(a, b);

  const Buffer d = engine.upload(std::vector<float>(std::size_t{64} * 8, 0.5F));
  kernel.launch(warp, d, spread(engine, dtype, a, 16, layout.a, layout.repeated),
                spread(engine, dtype, b, layout.columns, layout.b, layout.repeated));
  const auto registers = d.read<float>();
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < layout.columns; ++j) {
      const auto [lane, number] = layout.d(i, j);
      REQUIRE(registers[(lane * 8) + number] == product[(i * 16) + j] + 0.5F);
    }
  }

  const Buffer out = engine.allocate(f32, 256);
  kernel.entry("tiles").launch(warp, out, engine.upload(a), engine.upload(b));
  CHECK(std::ranges::equal(out.read<float>(), times_transposed(product, b)));

  if (layout.repeated && units.backend != test::gpu) {
    const Buffer half_given = spread(engine, dtype, a, 16, layout.a, false);
    CHECK_THROWS_WITH(kernel.launch(warp, d, half_given, half_given),
                      Catch::Matchers::ContainsSubstring("lanes 16 to 31"));
  }
}
