#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ops/rope_case.hpp"
#include "support/sandbox.hpp"

using Catch::Matchers::ContainsSubstring;
using namespace oncejit;
using test::RopeCase;
using test::RopeLayout;
using test::RopeRun;
using test::RopeTables;

namespace {

struct RopeFixture {
  explicit RopeFixture(int backend, ops::RopeTuning tuning = {})
      : engine(sandbox.options(backend)), rope(engine, tuning) {}

  void check(const RopeCase& given) {
    INFO(engine.device().target.name() << ": " << given.text());
    const RopeRun run(engine, given, random);
    run.run(rope);
    CHECK_THAT(run.faults(), Catch::Matchers::Equals(""));
  }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  }

  test::Sandbox sandbox;
  Engine engine;
  ops::Rope rope;
  std::mt19937 random{20270102};
};

}  // namespace

TEST_CASE("rope agrees with float64 on random shapes, layouts and tables", "[rope]") {
  RopeFixture fixture(GENERATE(from_range(test::backends())));
  const DType dtype = GENERATE(f16, bf16, f32);
  for (int round = 0; round < 150; ++round) {
    RopeCase given{.dtype = dtype,
                   .table_dtype = fixture.pick({dtype, dtype, f32, f32, f16, bf16}),
                   .batch = fixture.pick({1, 2, 3}),
                   .q_heads = fixture.pick({1, 2, 3, 7}),
                   .k_heads = fixture.pick({0, 1, 2, 5}),
                   .seq = fixture.pick({1, 2, 5}),
                   .head_dim = fixture.pick({2, 6, 16, 34, 80, 96, 128, 128, 128}),
                   .layout = static_cast<RopeLayout>(fixture.random() % 8),
                   .tables = static_cast<RopeTables>(fixture.random() % 5),
                   .half_tables = fixture.pick({false, true}),
                   .interleaved = fixture.pick({false, true}),
                   .backward = fixture.pick({false, true})};
    given.in_place = given.layout != RopeLayout::expanded && fixture.pick({false, true});
    given.rotary_dim =
        std::min(given.head_dim, fixture.pick<std::int64_t>({0, 2, 20, 32, 64, 256, 256, 256}));
    fixture.check(given);
  }
  CHECK(fixture.engine.counters().compiles == 4);  // two pairing styles, by head_dim 128 or any other
}

TEST_CASE("rope is right at each head_dim that has a specialization, and beyond", "[rope]") {
  RopeFixture fixture(GENERATE(from_range(test::backends())));
  for (const std::int64_t head_dim : {64, 128, 256, 512, 1030}) {
    for (const auto layout : {RopeLayout::transposed, RopeLayout::off_by_one}) {
      fixture.check({.table_dtype = f32, .head_dim = head_dim, .layout = layout});
      fixture.check(
          {.head_dim = head_dim, .rotary_dim = 32, .layout = layout, .backward = true, .in_place = true});
    }
  }
}

TEST_CASE("every tuning gives the same bits, whether or not the group divides the heads", "[rope]") {
  const int backend = GENERATE(from_range(test::backends()));
  std::vector<std::vector<double>> results;
  for (const ops::RopeTuning tuning : {ops::RopeTuning{128, 1}, {256, 2}, {512, 4}}) {
    RopeFixture fixture(backend, tuning);
    const RopeRun run(fixture.engine, {.q_heads = 7, .k_heads = 3}, fixture.random);
    run.run(fixture.rope);
    CHECK_THAT(run.faults(), Catch::Matchers::Equals(""));
    results.push_back(run.results());
  }
  CHECK(results[0] == results[1]);
  CHECK(results[0] == results[2]);
}

TEST_CASE("the vector path and the general path give the same bits", "[rope]") {
  RopeFixture fixture(GENERATE(from_range(test::backends())));
  RopeRun run(fixture.engine, {.dtype = f32, .table_dtype = f32, .k_heads = 0}, fixture.random);
  run.run(fixture.rope);
  const auto aligned = run.results();

  const test::TestMemory shifted(fixture.engine, f32, run.arguments.q.size() + 1, fixture.random);
  run.arguments.q_out = shifted.view({2, 5, 7, 64}, {}, 1);
  run.run(fixture.rope);
  const auto general = shifted.now();
  CHECK(std::equal(general.begin() + 1, general.end(), aligned.begin()));
}

TEST_CASE("a new sequence length, batch size, head count, stride or alignment does not compile",
          "[rope][keys]") {
  RopeFixture fixture(GENERATE(from_range(test::backends())));
  for (const std::int64_t seq : {1, 16, 17}) {
    for (const std::int64_t batch : {1, 2}) fixture.check({.batch = batch, .seq = seq});
  }
  fixture.check({.q_heads = 32, .k_heads = 8});
  fixture.check({.layout = RopeLayout::off_by_one});
  fixture.check({.layout = RopeLayout::every_other});
  fixture.check({.table_dtype = f32, .tables = RopeTables::positions_i64, .half_tables = true});
  fixture.check({.rotary_dim = 16, .backward = true, .in_place = true});
  CHECK(fixture.engine.counters().compiles == 1);
  CHECK(fixture.engine.counters().launches == 11);

  Engine restarted(fixture.sandbox.options(fixture.engine.options().emulate.value_or(0)));
  RopeRun(restarted, {.seq = 33}, fixture.random).run(ops::Rope(restarted));
  CHECK(restarted.counters().compiles == 0);
  CHECK(restarted.counters().disk_hits == 1);
}

TEST_CASE("rope takes more than 65,535 tokens, sequences or heads, and none", "[rope]") {
  RopeFixture fixture(GENERATE(from_range(test::backends())));
  fixture.check({.batch = 1, .q_heads = 1, .k_heads = 0, .seq = 66'000, .head_dim = 2});
  fixture.check({.batch = 66'000, .q_heads = 1, .k_heads = 0, .seq = 1, .head_dim = 2});
  fixture.check({.batch = 1, .q_heads = 66'000, .k_heads = 0, .seq = 1, .head_dim = 2});
  const auto launches = fixture.engine.counters().launches;
  fixture.check({.batch = 0, .head_dim = 2});
  fixture.check({.seq = 0, .head_dim = 2});
  fixture.check({.q_heads = 0, .k_heads = 0, .head_dim = 2});
  fixture.check({.head_dim = 0});
  CHECK(fixture.engine.counters().launches == launches);
  fixture.check({.q_heads = 0, .head_dim = 2});
}

TEST_CASE("rope leaves k out when there is none", "[rope]") {
  RopeFixture fixture(GENERATE(from_range(test::backends())));
  RopeRun run(fixture.engine, {.k_heads = 0}, fixture.random);
  const ops::RopeArguments with_k = std::exchange(run.arguments, {.q = run.arguments.q,
                                                                  .cos = run.arguments.cos,
                                                                  .sin = run.arguments.sin,
                                                                  .q_out = run.arguments.q_out});
  run.run(fixture.rope);
  run.arguments = with_k;
  CHECK_THAT(run.faults(), Catch::Matchers::Equals(""));
}

TEST_CASE("a position outside the tables is an assertion, not a stray read", "[rope]") {
  // On a GPU an assertion ends the context, and with it every later test of the process.
  RopeFixture fixture(32);
  RopeRun run(fixture.engine, {.batch = 1, .seq = 2, .tables = RopeTables::positions_i64}, fixture.random);
  const Buffer positions = fixture.engine.upload(std::vector<std::int64_t>{0, GENERATE(-1, 19)});
  run.arguments.positions = {positions.data(), i64, {2}};
  CHECK_THROWS_WITH(run.run(fixture.rope), ContainsSubstring("a position lies outside cos and sin"));
}

TEST_CASE("rope refuses wrong tensors by name, before it compiles or writes", "[rope]") {
  RopeFixture fixture(32);
  const RopeRun run(fixture.engine, {}, fixture.random);
  const auto refusal = [&](void (*change)(ops::RopeArguments&)) -> std::string {
    ops::RopeArguments arguments = run.arguments;
    change(arguments);
    try {
      fixture.rope.forward(arguments);
    } catch (const Error& error) {
      return error.code() == Errc::invalid_argument ? error.what() : "";
    }
    return "";
  };
  using Arguments = ops::RopeArguments;
  CHECK(refusal([](Arguments& a) { a.q.shape[3] = a.k.shape[3] = 63; }) ==
        "rope: head_dim is 63, but rotation pairs need an even width");
  CHECK_THAT(refusal([](Arguments& a) { a.q.rank = 3; }),
             ContainsSubstring("must be [batch, heads, seq, head_dim]"));
  CHECK_THAT(refusal([](Arguments& a) { a.q.dtype = f64; }), ContainsSubstring("must be f16, bf16 or f32"));
  CHECK_THAT(refusal([](Arguments& a) { a.k.dtype = f16; }), ContainsSubstring("may differ only in heads"));
  CHECK_THAT(refusal([](Arguments& a) { a.k.shape[2] = 6; }), ContainsSubstring("may differ only in heads"));
  CHECK_THAT(refusal([](Arguments& a) { a.q_out = {}; }), ContainsSubstring("q_out is missing"));
  CHECK_THAT(refusal([](Arguments& a) { a.cos = {}; }), ContainsSubstring("cos is missing"));
  CHECK_THAT(refusal([](Arguments& a) { a.sin.dtype = f16; }), ContainsSubstring("must be like cos"));
  CHECK_THAT(refusal([](Arguments& a) { a.cos.shape[1] = a.sin.shape[1] = 6; }),
             ContainsSubstring("[2, 7, width]"));
  CHECK_THAT(refusal([](Arguments& a) { a.cos.shape[2] = a.sin.shape[2] = 66; }),
             ContainsSubstring("at most head_dim"));
  CHECK_THAT(refusal([](Arguments& a) { a.rotary_dim = 32; }), ContainsSubstring("serve 64 or 128"));
  CHECK_THAT(refusal([](Arguments& a) { a.positions = a.cos; }), ContainsSubstring("[rows, width]"));
  CHECK_THAT(refusal([](Arguments& a) { a.q.data = nullptr; }), ContainsSubstring("has no memory"));
  CHECK_THAT(refusal([](Arguments& a) { a.q.data = static_cast<char*>(a.q.data) + 1; }),
             ContainsSubstring("middle of an element"));
  CHECK_THAT(refusal([](Arguments& a) { a.q_out.strides[1] = 0; }),
             ContainsSubstring("holds an element twice"));
  CHECK_THAT(refusal([](Arguments& a) { a.q_out.data = a.q.data; }),
             ContainsSubstring("q_out shares memory with q"));
  CHECK_THAT(refusal([](Arguments& a) { a.k = a.k_out = a.q_out = a.q; }),
             ContainsSubstring("q_out shares memory with k"));
  CHECK_THAT(refusal([](Arguments& a) { a.q.device = 0, a.sin.device = 1; }),
             ContainsSubstring("sin is on GPU 1, but q is on GPU 0"));
  CHECK_THAT(refusal([](Arguments& a) { a.q.device = {Platform::cuda, 0}; }),
             ContainsSubstring("runs on the emulator"));
  CHECK(fixture.engine.counters().compiles == 0);
}
