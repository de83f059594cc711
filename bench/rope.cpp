// The RoPE kernel against the time that a copy takes to move the same bytes.
#include "rope_problem.hpp"

namespace bench {
namespace {

enum class Form : std::uint8_t { out_of_place, in_place, backward, misaligned };

void rope(benchmark::State& state, Form form) {
  if (!use_gpu(state)) return;
  const std::int64_t head_dim = state.range(0) / 32;
  const std::int64_t seq = state.range(1);
  const auto bytes =
      static_cast<double>(seq * head_dim * 2 * ((2 * 40) + 2));  // q and k twice, cos and sin once
  const int sets = std::clamp(static_cast<int>(600e6 / bytes), 2, 300);
  const RopeProblem problem(1, seq, head_dim, sets);
  const oncejit::ops::Rope operation(engine());
  const auto arguments = [&](int call) {
    return problem.arguments(call % sets, 1, seq, form == Form::in_place, form == Form::misaligned ? 1 : 0);
  };
  RopeProblem::verify(operation, arguments(0));

  for ([[maybe_unused]] const auto each : state) {
    const double microseconds =
        replay_microseconds(sets * std::max(1, 20 / sets), [&](int call, CUstream stream) {
          auto given = arguments(call);
          given.stream = stream;
          form == Form::backward ? operation.backward(given) : operation.forward(given);
        });
    report_against_floor(state, microseconds, bytes);
  }
}

void rope_sizes(benchmark::internal::Benchmark* rows) {
  rows->ArgNames({"hidden", "seq"})->Iterations(1)->UseManualTime()->Unit(benchmark::kMicrosecond);
  rows->Args({512, 2048})
      ->Args({2048, 2048})
      ->Args({8192, 1024})
      ->Args({8192, 2048})
      ->Args({8192, 4096})
      ->Args({8192, 16384});
  rows->Args({4096, 1})->Args({4096, 8191})->Args({2560, 30011});
}

BENCHMARK_CAPTURE(rope, out_of_place, Form::out_of_place)->Apply(rope_sizes);
BENCHMARK_CAPTURE(rope, in_place, Form::in_place)->Apply(rope_sizes);
BENCHMARK_CAPTURE(rope, backward, Form::backward)->Apply(rope_sizes);
BENCHMARK_CAPTURE(rope, misaligned, Form::misaligned)->Apply(rope_sizes);

}  // namespace
}  // namespace bench
