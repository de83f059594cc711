// The training kernels in bf16, against the time that a copy takes to move the same bytes. Their results are
// checked beside PyTorch's in python/operations.py.
#include <algorithm>

#include <oncejit/ops/cross_entropy.hpp>
#include <oncejit/ops/gated.hpp>
#include <oncejit/ops/rms_norm.hpp>

#include "gpu.hpp"

namespace bench {
namespace {

using oncejit::ops::Tensor;
enum class Pass : std::uint8_t { forward, backward, both };

/// Several sets of `[rows, width]` tensors, so that none is still in the L2 cache when its turn comes again.
class RowProblem {
 public:
  RowProblem(benchmark::State& state, int tensors)
      : rows(state.range(0)),
        width(state.range(1)),
        state_(state),
        tensors_(tensors),
        sets_(static_cast<int>(std::clamp<std::int64_t>(300'000'000 / (tensors * rows * width), 2, 200))),
        memory_(random_values(static_cast<std::size_t>(rows * width * tensors * sets_))) {}

  [[nodiscard]] Tensor tensor(int call, int which) const {
    return {
        static_cast<std::uint16_t*>(memory_.data()) + (((call % sets_ * tensors_) + which) * rows * width),
        oncejit::bf16,
        {rows, width}};
  }

  /// `passes` is how many times a tensor must be read or written.
  void time(int passes, const std::function<void(int, CUstream)>& queue) const {
    for ([[maybe_unused]] const auto each : state_) {
      report_against_floor(state_, replay_microseconds(sets_ * std::max(1, 10 / sets_), queue),
                           static_cast<double>(rows * width * 2 * passes));
    }
  }

  std::int64_t rows;
  std::int64_t width;

 private:
  benchmark::State& state_;
  int tensors_;
  int sets_;
  oncejit::Buffer memory_;
};

Tensor whole(const oncejit::Buffer& buffer) {
  return {buffer.data(), buffer.dtype(), {static_cast<std::int64_t>(buffer.size())}};
}

void rms_norm(benchmark::State& state, Pass pass, bool adds) {
  if (!use_gpu(state)) return;
  const int tensors = adds ? 4 : 3;
  const RowProblem problem(state, tensors);
  const oncejit::ops::RmsNorm norm(engine());
  const oncejit::Buffer weight = random_values(problem.width);
  const oncejit::Buffer weight_gradient = random_values(problem.width);
  const oncejit::Buffer workspace =
      engine().allocate(oncejit::f32, norm.workspace_size(problem.tensor(0, 0)));
  problem.time(pass == Pass::forward && !adds ? 2 : tensors, [&](int call, CUstream stream) {
    const auto tensor = [&](int which) {
      return which < 2 || adds || (pass == Pass::backward && which == 2) ? problem.tensor(call, which)
                                                                         : Tensor();
    };
    if (pass == Pass::forward) {
      norm.forward({.x = tensor(0),
                    .weight = whole(weight),
                    .out = tensor(1),
                    .residual = tensor(2),
                    .sum = tensor(3),
                    .stream = stream});
    } else {
      norm.backward({.x = tensor(0),
                     .weight = whole(weight),
                     .out_gradient = tensor(2),
                     .sum_gradient = tensor(3),
                     .x_gradient = tensor(1),
                     .weight_gradient = whole(weight_gradient),
                     .workspace = whole(workspace),
                     .stream = stream});
    }
  });
}

void swiglu(benchmark::State& state, Pass pass) {
  if (!use_gpu(state)) return;
  const int tensors = pass == Pass::forward ? 3 : 5;
  const RowProblem problem(state, tensors);
  const oncejit::ops::Gated gated(engine());
  problem.time(tensors, [&](int call, CUstream stream) {
    const auto tensor = [&](int which) { return problem.tensor(call, which); };
    if (pass == Pass::forward) {
      gated.forward({.gate = tensor(0), .up = tensor(1), .out = tensor(2), .stream = stream});
    } else {
      gated.backward({.gate = tensor(0),
                      .up = tensor(1),
                      .out_gradient = tensor(2),
                      .gate_gradient = tensor(3),
                      .up_gradient = tensor(4),
                      .stream = stream});
    }
  });
}

/// `both` is the linear form's kernel, which turns logits into their gradient in place, without its products.
void cross_entropy(benchmark::State& state, Pass pass) {
  if (!use_gpu(state)) return;
  const RowProblem problem(state, 2);
  const oncejit::ops::CrossEntropy entropy(engine());
  const oncejit::ops::LinearCrossEntropy linear(engine());
  const oncejit::Buffer labels = engine().upload(std::vector<std::int64_t>(problem.rows, 7));
  const oncejit::Buffer statistics = engine().allocate(
      oncejit::f32, oncejit::ops::CrossEntropy::statistics_size(problem.rows, problem.width));
  const oncejit::Buffer loss = engine().allocate(oncejit::f32, 1);
  const oncejit::Buffer sums = engine().allocate(oncejit::f32, problem.rows);
  const auto arguments = [&](int call, CUstream stream) -> oncejit::ops::CrossEntropyArguments {
    return {problem.tensor(call, 0), {.labels = whole(labels)},
            whole(statistics),       whole(loss),
            problem.tensor(call, 1), stream};
  };
  entropy.forward(arguments(0, nullptr));
  engine().synchronize();
  problem.time(pass == Pass::forward ? 1 : 2, [&](int call, CUstream stream) {
    const auto given = arguments(call, stream);
    if (pass == Pass::forward) entropy.forward(given);
    if (pass == Pass::backward) entropy.backward(given);
    if (pass != Pass::both) return;
    linear.forward({.hidden = {given.logits_gradient.data, oncejit::bf16, {problem.rows, 1}},
                    .weight = {given.logits_gradient.data, oncejit::bf16, {problem.width, 1}},
                    .objective = given.objective,
                    .logits = given.logits,
                    .statistics = given.statistics,
                    .loss = given.loss,
                    .hidden_sums = {sums.data(), oncejit::f32, {problem.rows, 1}},
                    .multiply = [](const auto&) {},
                    .stream = stream});
  });
}

auto sizes(const std::vector<std::vector<std::int64_t>>& all, benchmark::internal::Benchmark* rows) {
  rows->Iterations(1)->UseManualTime()->Unit(benchmark::kMicrosecond);
  for (const auto& size : all) rows->Args(size);
}
void norm_sizes(benchmark::internal::Benchmark* rows) {
  sizes({{64, 4096}, {8192, 4096}, {16384, 8192}, {262144, 128}, {30011, 2560}, {2903, 2048}, {1024, 65536}},
        rows);
}
void gate_sizes(benchmark::internal::Benchmark* rows) { sizes({{64, 14336}, {8192, 14336}}, rows); }
void logit_sizes(benchmark::internal::Benchmark* rows) {
  sizes({{8192, 128256}, {2048, 128256}, {8192, 32000}, {4096, 50257}}, rows);
}

BENCHMARK_CAPTURE(rms_norm, forward, Pass::forward, false)->Apply(norm_sizes);
BENCHMARK_CAPTURE(rms_norm, backward, Pass::backward, false)->Apply(norm_sizes);
BENCHMARK_CAPTURE(rms_norm, add_forward, Pass::forward, true)->Apply(norm_sizes);
BENCHMARK_CAPTURE(rms_norm, add_backward, Pass::backward, true)->Apply(norm_sizes);
BENCHMARK_CAPTURE(swiglu, forward, Pass::forward)->Apply(gate_sizes);
BENCHMARK_CAPTURE(swiglu, backward, Pass::backward)->Apply(gate_sizes);
BENCHMARK_CAPTURE(cross_entropy, forward, Pass::forward)->Apply(logit_sizes);
BENCHMARK_CAPTURE(cross_entropy, backward, Pass::backward)->Apply(logit_sizes);
BENCHMARK_CAPTURE(cross_entropy, both_in_place, Pass::both)->Apply(logit_sizes);

}  // namespace
}  // namespace bench
