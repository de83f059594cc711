// The wide sweep of cases is in tests/python. This one runs on each kind of matrix instruction.
#include <cmath>
#include <numeric>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/ops/decode_step.hpp>

#include "support/matrix_units.hpp"
#include "support/test_tensor.hpp"

namespace {

using namespace oncejit;
using test::TestMemory;

constexpr int heads = 10;
constexpr int kv_heads = 2;
constexpr int page_size = 24;
constexpr int pages = 25;
constexpr int window = 590;
constexpr std::array lengths{600, 0, 37};
constexpr std::array offsets{0, 2, 3, 11};

/// Each sequence goes through the pages in its own order.
int page_of(int sequence, int cell) { return ((cell * 7) + (sequence * 11)) % pages; }

}  // namespace

TEST_CASE("paged attention agrees with float64 on each kind of matrix instruction") {
  const auto units = test::MatrixUnits::each();
  const auto [dtype, cache_dtype, head_dim] =
      GENERATE(table<DType, DType, int>({{f16, f8_e4m3fnuz, 64}, {bf16, bf16, 128}, {f16, f16, 200}}));
  CAPTURE(units.backend, units.options.compiler_options, head_dim);
  const test::Sandbox sandbox;
  Engine engine(sandbox.options(units.backend));
  const ops::PagedAttention attention(engine.builtin("paged_attention", units.options));

  std::mt19937 random(3);
  const std::int64_t q_size = std::int64_t{offsets.back()} * heads * head_dim;
  const std::int64_t cache_size = std::int64_t{pages} * page_size * kv_heads * head_dim;
  const TestMemory q_memory(engine, dtype, q_size, random, 8);
  const TestMemory out_memory(engine, dtype, q_size, random);
  const TestMemory cache(engine, cache_dtype, (2 * cache_size) + 1, random);
  std::vector<int> cells(lengths.size() * pages);
  for (int i = 0; std::cmp_less(i, cells.size()); ++i) cells[i] = page_of(i / pages, i % pages);
  const std::array indices{engine.upload(cells), engine.upload(lengths), engine.upload(offsets)};

  for (const int misalignment : {0, 1}) {
    ops::PagedAttentionArguments given{
        .q = q_memory.view({offsets.back(), heads, head_dim}),
        .cache = {.k = cache.view({pages, page_size, kv_heads, head_dim}),
                  .v = cache.view({pages, kv_heads, page_size, head_dim}, {}, cache_size + misalignment)
                           .transposed(1, 2)},
        .block_table = {indices[0].data(), i32, {3, pages}},
        .seq_lens = {indices[1].data(), i32, {3}},
        .query_offsets = {indices[2].data(), i32, {4}},
        .out = out_memory.view({offsets.back(), heads, head_dim}),
        .window = window};
    const std::int64_t room = ops::PagedAttention::workspace_size(given);
    const TestMemory workspace(engine, f32, room + 2, random);
    given.workspace = workspace.view({room - 1});
    CHECK_THROWS_WITH(attention.forward(given), Catch::Matchers::ContainsSubstring("workspace"));
    given.workspace = workspace.view({room}, {}, 1);
    attention.forward(given);
    CHECK(workspace.now().front() == workspace.before().front());
    CHECK(workspace.now().back() == workspace.before().back());

    const auto out = out_memory.now();
    double worst = 0;
    for (int row = 0, sequence = 0; row < offsets.back() * heads; ++row) {
      const int token = row / heads;
      const int head = row % heads;
      while (token >= offsets[sequence + 1]) ++sequence;
      const int end = lengths[sequence] - (offsets[sequence + 1] - 1 - token);
      const double* q = &q_memory.before()[q_memory.place(given.q, {token, head, 0})];
      std::vector<double> sums(head_dim);
      double total = 0;
      for (int seen = std::max(end - window, 0); seen < end; ++seen) {
        const auto row_in = [&](const ops::Tensor& view) {
          return &cache.before()[cache.place(
              view, {page_of(sequence, seen / page_size), seen % page_size, head * kv_heads / heads, 0})];
        };
        const double weight = std::exp(std::inner_product(q, q + sums.size(), row_in(given.cache.k), 0.0) /
                                       std::sqrt(sums.size()));
        total += weight;
        const double* value = row_in(given.cache.v);
        for (double& sum : sums) sum += weight * *value++;
      }
      const double* result = &out[out_memory.place(given.out, {token, head, 0})];
      for (const double sum : sums) {
        const double error = std::abs(*result++ - (total > 0 ? sum / total : 0));
        if (!(error <= worst) && !std::isnan(worst)) worst = error;
      }
    }
    // Values lie within 1, and both the weights and the output are rounded.
    CHECK(worst <= 2 * test::rounding_error(dtype, 1));
  }
  CHECK(engine.counters().compiles == 1);
}

TEST_CASE("attention's workspace for the largest call serves every smaller one") {
  const auto room = [](std::int64_t sequences, std::int64_t width) {
    const ops::Tensor keys(nullptr, bf16, {1, 16, 8, 64});
    return ops::PagedAttention::workspace_size({.q = {nullptr, bf16, {sequences, 32, 64}},
                                                .cache = {.k = keys, .v = keys},
                                                .block_table = {nullptr, i32, {sequences, width}}});
  };
  for (const int width : {1, 8, 9, 16, 17, 64, 256, 4096}) {
    for (const int sequences : {1, 2, 31, 32, 63, 64, 512}) {
      CHECK(room(sequences, width) <= room(sequences + 1, width));
      CHECK(room(sequences, width) <= room(sequences, width + 1));
    }
  }
}

TEST_CASE("the decode step and attention give in place what they give out of place") {
  const test::Sandbox sandbox;
  Engine engine(sandbox.options(GENERATE(from_range(test::backends()))));
  std::mt19937 random(5);
  const TestMemory q(engine, bf16, std::int64_t{2} * heads * 64, random);
  const TestMemory apart(engine, bf16, std::int64_t{2} * heads * 64, random);
  const TestMemory inputs(engine, bf16, 1024, random);
  const TestMemory stored(engine, bf16, std::int64_t{2} * 300 * kv_heads * 64, random);
  const Buffer integers = engine.upload(std::array{0, 1, 300, 7});
  const ops::Tensor numbers(integers.data(), i32, {4});
  const ops::PagedCache cache{
      .k = stored.view({1, 300, kv_heads, 64}),
      .v = stored.view({1, 300, kv_heads, 64}, {}, std::int64_t{300} * kv_heads * 64)};

  for (const TestMemory* memory : {&apart, &q}) {
    ops::DecodeStep(engine).forward({.q = q.view({2, heads, 64}),
                                     .k = inputs.view({2, kv_heads, 64}),
                                     .v = inputs.view({2, kv_heads, 64}, {}, 256),
                                     .cos = inputs.view({2, 64}, {}, 512),
                                     .sin = inputs.view({2, 64}, {}, 768),
                                     .positions = numbers.sliced(0, 0, 2),
                                     .slots = numbers.sliced(0, 0, 2),
                                     .cache = cache,
                                     .q_out = memory->view({2, heads, 64})});
  }
  REQUIRE(q.now() == apart.now());
  REQUIRE(q.now() != q.before());

  ops::PagedAttentionArguments given{.q = q.view({2, heads, 64}),
                                     .cache = cache,
                                     .block_table = {integers.data(), i32, {2, 1}, {0, 0}},
                                     .seq_lens = numbers.sliced(0, 2, 2)};
  const TestMemory workspace(engine, f32, ops::PagedAttention::workspace_size(given), random);
  given.workspace = workspace.view({std::ssize(workspace.before())});
  const auto rotated = q.now();
  for (const TestMemory* memory : {&apart, &q}) {
    given.out = memory->view({2, heads, 64});
    ops::PagedAttention(engine).forward(given);
  }
  CHECK(q.now() == apart.now());
  CHECK(q.now() != rotated);
}
