// The training operations from C++, at both warp widths. tests/python judges them on many more cases.
#include <cmath>
#include <numeric>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/ops/cross_entropy.hpp>
#include <oncejit/ops/gated.hpp>
#include <oncejit/ops/rms_norm.hpp>

#include "support/sandbox.hpp"
#include "support/test_tensor.hpp"

using Catch::Matchers::ContainsSubstring;
using namespace oncejit;
using test::TestMemory;

namespace {

using Values = std::vector<double>;

struct TrainingFixture {
  TestMemory memory(std::int64_t count, DType dtype = f32) { return {engine, dtype, count, random, 2}; }

  test::Sandbox sandbox;
  Engine engine{sandbox.options(GENERATE(from_range(test::backends())))};
  std::mt19937 random{5};
};

double relative_error(const Values& found, const Values& expected) {
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(found.at(i) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

/// Compares a gradient with the slope of `loss`, by central differences, along a random direction.
void check_gradient(const Values& gradient, const Values& point,
                    const std::function<double(const Values&)>& loss, std::mt19937& random) {
  Values ahead = point;
  Values behind = point;
  double predicted = 0;
  double squares = 0;
  for (std::size_t i = 0; i < point.size(); ++i) {
    const double step = random() % 2 == 0 ? 1e-5 : -1e-5;
    ahead[i] += step;
    behind[i] -= step;
    predicted += 2 * step * gradient.at(i);
    squares += std::pow(2 * step * gradient[i], 2);
  }
  CHECK(std::abs(loss(ahead) - loss(behind) - predicted) < 1e-4 * std::sqrt(squares));
}

double dot(const Values& left, const Values& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

Values normalized(Values x, const Values& weight) {
  for (std::size_t start = 0; start < x.size(); start += weight.size()) {
    double squares = 0;
    for (std::size_t i = 0; i < weight.size(); ++i) squares += std::pow(x[start + i], 2);
    for (std::size_t i = 0; i < weight.size(); ++i)
      x[start + i] *= weight[i] / std::sqrt((squares / static_cast<double>(weight.size())) + 0.25);
  }
  return x;
}

double mean_entropy(const Values& logits, const std::vector<std::int64_t>& labels) {
  const std::size_t classes = logits.size() / labels.size();
  double total = 0;
  for (std::size_t token = 0; token < labels.size(); ++token) {
    double sum = 0;
    for (std::size_t i = 0; i < classes; ++i) sum += std::exp(logits[(token * classes) + i]);
    total += std::log(sum) - logits[(token * classes) + labels[token]];
  }
  return total / static_cast<double>(labels.size());
}

}  // namespace

TEST_CASE("rms_norm and its gradients agree with float64 from narrow rows to tiled ones", "[training]") {
  TrainingFixture fixture;
  const ops::RmsNorm norm(fixture.engine);
  for (const std::int64_t width : {3, 128, 500, 1400, 20'000}) {
    INFO(width);
    const std::int64_t rows = width < 1000 ? 37 : 3;
    const TestMemory x = fixture.memory(rows * width);
    const TestMemory weight = fixture.memory(width);
    const TestMemory out = fixture.memory(rows * width);
    const TestMemory upstream = fixture.memory(rows * width);
    const TestMemory weight_gradient = fixture.memory(width);
    norm.forward({.x = x.view({rows, width}),
                  .weight = weight.view({width}),
                  .out = out.view({rows, width}),
                  .eps = 0.25});
    CHECK(relative_error(out.now(), normalized(x.before(), weight.before())) < 2e-7);

    const std::int64_t room = norm.workspace_size(x.view({rows, width}));
    const TestMemory workspace = fixture.memory(room);
    norm.backward({.x = x.view({rows, width}),
                   .weight = weight.view({width}),
                   .out_gradient = upstream.view({rows, width}),
                   .x_gradient = out.view({rows, width}),
                   .weight_gradient = weight_gradient.view({width}),
                   .workspace = workspace.view({room}),
                   .eps = 0.25});
    check_gradient(
        out.now(), x.before(),
        [&](const Values& at) { return dot(normalized(at, weight.before()), upstream.before()); },
        fixture.random);
    check_gradient(
        weight_gradient.now(), weight.before(),
        [&](const Values& at) { return dot(normalized(x.before(), at), upstream.before()); }, fixture.random);
  }
  CHECK(fixture.engine.counters().compiles == 1);
}

TEST_CASE("swiglu works in place on the halves of one tensor", "[training]") {
  TrainingFixture fixture;
  const TestMemory packed = fixture.memory(std::int64_t{9} * 48);
  const ops::Tensor gate = packed.view({9, 48}).sliced(1, 0, 24);
  ops::Gated(fixture.engine)
      .forward({.gate = gate, .up = packed.view({9, 48}).sliced(1, 24, 24), .out = gate});
  Values expected = packed.before();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (i % 48 < 24) expected[i] *= expected[i + 24] / (1 + std::exp(-expected[i]));
  }
  CHECK(relative_error(packed.now(), expected) < 2e-7);
}

TEST_CASE("cross_entropy and its gradient, written in place, agree with float64", "[training]") {
  TrainingFixture fixture;
  const ops::CrossEntropy entropy(fixture.engine);
  for (const std::int64_t classes : {5, 1000, 12'001, 40'000}) {
    INFO(classes);
    const std::vector<std::int64_t> labels{0, classes - 1, 3};
    const Buffer on_device = fixture.engine.upload(labels);
    const TestMemory logits = fixture.memory(3 * classes);
    const TestMemory statistics = fixture.memory(ops::CrossEntropy::statistics_size(3, classes));
    const TestMemory loss = fixture.memory(1);
    const ops::CrossEntropyArguments arguments{
        .logits = logits.view({3, classes}),
        .objective = {.labels = {on_device.data(), i64, {3}}},
        .statistics = statistics.view({ops::CrossEntropy::statistics_size(3, classes)}),
        .loss = loss.view({}),
        .logits_gradient = logits.view({3, classes})};
    entropy.forward(arguments);
    const double upstream = loss.now()[0];  // backward reads the loss's place as its gradient
    CHECK(relative_error({upstream}, {mean_entropy(logits.before(), labels)}) < 3e-7);
    entropy.backward(arguments);
    check_gradient(
        logits.now(), logits.before(), [&](const Values& at) { return upstream * mean_entropy(at, labels); },
        fixture.random);
  }
}

TEST_CASE("linear_cross_entropy asks for products that give the right loss and gradients", "[training]") {
  const test::Sandbox sandbox;
  Engine engine(
      sandbox.options(GENERATE(32, 64)));  // this multiplies on the host, so the memory must be the host's
  std::mt19937 random(6);
  const auto memory = [&](std::int64_t count) { return TestMemory(engine, f32, count, random); };
  const std::vector<std::int64_t> labels{0, 4, 8, 1, 2, 2, 7};
  const auto [hidden, weight, logits, statistics] =
      std::tuple(memory(28), memory(36), memory(27), memory(ops::CrossEntropy::statistics_size(7, 9)));
  const auto [loss, hidden_sums, weight_sums] = std::tuple(memory(1), memory(28), memory(36));
  const auto multiply = [](const ops::Product& product) {
    const auto at = [](const ops::Tensor& of, std::int64_t row, std::int64_t column) -> float& {
      return static_cast<float*>(of.data)[(row * of.strides[0]) + (column * of.strides[1])];
    };
    for (std::int64_t i = 0; i < product.out.size(); ++i) {
      const auto [row, column] = std::div(i, product.out.shape[1]);
      float& out = at(product.out, row, column);
      if (!product.accumulate) out = 0;
      for (std::int64_t k = 0; k < product.left.shape[1]; ++k)
        out += at(product.left, row, k) * at(product.right, k, column);
    }
  };
  const ops::LinearCrossEntropy linear(engine);
  const ops::Tensor kept = statistics.view({ops::CrossEntropy::statistics_size(7, 9)});
  ops::LinearCrossEntropyArguments arguments{.hidden = hidden.view({7, 4}),
                                             .weight = weight.view({9, 4}),
                                             .objective = {.labels = {labels.data(), i64, {7}}},
                                             .logits = logits.view({3, 9}),
                                             .statistics = kept,
                                             .loss = loss.view({}),
                                             .hidden_sums = hidden_sums.view({7, 4}),
                                             .weight_sums = weight_sums.view({9, 4}),
                                             .multiply = multiply};
  linear.forward(arguments);
  const float one = 1;
  for (const auto& sums : {arguments.hidden_sums, arguments.weight_sums})
    linear.backward({sums, kept, {&one, f32, {}}, sums});

  const auto reference = [&](const Values& rows, const Values& classes) {
    Values all(63);
    for (std::size_t i = 0; i < all.size() * 4; ++i)
      all[i / 4] += rows[(i / 36 * 4) + (i % 4)] * classes[i % 36];
    return mean_entropy(all, labels);
  };
  const Values& rows = hidden.before();
  const Values& classes = weight.before();
  CHECK(relative_error(loss.now(), {reference(rows, classes)}) < 3e-7);
  check_gradient(hidden_sums.now(), rows, [&](const Values& at) { return reference(at, classes); }, random);
  check_gradient(weight_sums.now(), classes, [&](const Values& at) { return reference(rows, at); }, random);

  arguments.logits = {arguments.weight_sums.data, f32, {3, 9}};
  CHECK_THROWS_WITH(linear.forward(arguments), ContainsSubstring("weight_sums shares memory with logits"));
}
