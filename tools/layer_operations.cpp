// RoPE, RMSNorm and the gated activations, each beside what it must give.
#include <algorithm>
#include <numbers>

#include <oncejit/ops/gated.hpp>
#include <oncejit/ops/rms_norm.hpp>
#include <oncejit/ops/rope.hpp>

#include "reference.hpp"

namespace oncejit::cli::reference {
namespace {

template <Pass pass>
void rope(Exercise& exercise) {
  const std::int64_t seq = exercise.rows_of(2 * model_width);
  const Operand& q = exercise.input(bf16, {1, heads, seq, head_dim});
  const Operand& k = exercise.input(bf16, {1, kv_heads, seq, head_dim});
  const Operand& cos = exercise.input(bf16, {seq, head_dim / 2});
  const Operand& sin = exercise.input(bf16, {seq, head_dim / 2});
  const Operand& q_out = exercise.output(bf16, {1, heads, seq, head_dim});
  const Operand& k_out = exercise.output(bf16, {1, kv_heads, seq, head_dim});
  const ops::Rope operation(exercise.engine);
  const ops::RopeArguments arguments{
      .q = q, .k = k, .cos = cos, .sin = sin, .q_out = q_out, .k_out = k_out, .rotary_dim = head_dim};
  exercise.run([&] { pass == Pass::forward ? operation.forward(arguments) : operation.backward(arguments); });
  const auto reference = [&](const Operand& in) {
    return table_of(in.tensor.shape[1] * seq, [&](std::int64_t row) {
      return rotated(in.row(row), cos.row(row % seq), sin.row(row % seq), pass);
    });
  };
  exercise.expect("q", q_out, [&] { return reference(q); });
  exercise.expect("k", k_out, [&] { return reference(k); });
}

void rms_norm(Exercise& exercise) {
  const std::int64_t rows = exercise.rows_of(2 * model_width);
  const Operand& x = exercise.input(bf16, {rows, model_width});
  const Operand& weight = exercise.input(bf16, {model_width});
  const Operand& out = exercise.output(bf16, {rows, model_width});
  const ops::RmsNorm operation(exercise.engine);
  exercise.run([&] { operation.forward({.x = x, .weight = weight, .out = out, .eps = eps}); });
  exercise.expect("out", out, [&] {
    return table_of(rows, [&](std::int64_t row) { return normalized(x.row(row), weight.values()); });
  });
}

void rms_norm_backward(Exercise& exercise) {
  const std::int64_t rows = exercise.rows_of(2 * model_width);
  const Operand& x = exercise.input(bf16, {rows, model_width});
  const Operand& weight = exercise.input(bf16, {model_width});
  const Operand& upstream = exercise.input(bf16, {rows, model_width});
  const Operand& x_gradient = exercise.output(bf16, {rows, model_width});
  const Operand& weight_gradient = exercise.output(bf16, {model_width});
  const ops::RmsNorm operation(exercise.engine);
  const Operand& workspace = exercise.workspace(operation.workspace_size(x));
  exercise.run([&] {
    operation.backward({.x = x,
                        .weight = weight,
                        .out_gradient = upstream,
                        .x_gradient = x_gradient,
                        .weight_gradient = weight_gradient,
                        .workspace = workspace,
                        .eps = eps});
  });
  const auto gradient_of = [&](std::int64_t row) {
    const Values in = x.row(row);
    const Values given = upstream.row(row);
    const double scale = inverse_rms(in);
    const double along = dot(given, normalized(in, weight.values())) / model_width;
    return table_of(model_width, [&](std::int64_t i) {
      return ((given[i] * weight.pattern[i]) - (in[i] * scale * along)) * scale;
    });
  };
  exercise.expect("x's gradient", x_gradient, [&] { return table_of(rows, gradient_of); });
  exercise.expect("the weight's gradient", weight_gradient, [&] {
    Values sums(model_width);
    for (std::int64_t row = 0; row < rows; ++row)
      std::ranges::transform(sums, normalized(x.row(row), upstream.row(row)), sums.begin(), std::plus());
    return sums;
  });
}

double activated(ops::Activation activation, double x) {
  if (activation == ops::Activation::silu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
}

template <ops::Activation activation, Pass pass>
void gated(Exercise& exercise) {
  const std::int64_t rows = exercise.rows_of(2 * model_width);
  const Operand& gate = exercise.input(bf16, {rows, model_width}, 4);
  const Operand& up = exercise.input(bf16, {rows, model_width});
  const Operand& out = exercise.output(bf16, {rows, model_width});
  const ops::Gated operation(exercise.engine);
  const auto of_gate_times = [&](const Values& factors, const auto& function) {
    const Values gates = gate.values();
    return table_of(gate.size(), [&](std::int64_t i) { return function(gates[i]) * factors[i]; });
  };
  const auto value = [](double x) { return activated(activation, x); };
  if (pass == Pass::forward) {
    exercise.run([&] { operation.forward({gate, up, out, activation}); });
    return exercise.expect("out", out, [&] { return of_gate_times(up.values(), value); });
  }

  const Operand& upstream = exercise.input(bf16, {rows, model_width});
  const Operand& up_gradient = exercise.output(bf16, {rows, model_width});
  exercise.run([&] { operation.backward({gate, up, upstream, out, up_gradient, activation}); });
  exercise.expect("up's gradient", up_gradient, [&] { return of_gate_times(upstream.values(), value); });
  exercise.expect("the gate's gradient", out, [&] {
    Values factors = up.values();
    std::ranges::transform(factors, upstream.values(), factors.begin(), std::multiplies());
    return of_gate_times(factors, [&](double x) { return (value(x + 1e-6) - value(x - 1e-6)) / 2e-6; });
  });
}

}  // namespace

std::vector<Operation> layer_operations() {
  using enum ops::Activation;
  using enum Pass;
  return {{"rope", rope<forward>},
          {"rope backward", rope<backward>},
          {"rms_norm", rms_norm},
          {"rms_norm backward", rms_norm_backward},
          {"gated (SwiGLU)", gated<silu, forward>},
          {"gated (SwiGLU) backward", gated<silu, backward>},
          {"gated (GeGLU)", gated<gelu_tanh, forward>},
          {"gated (GeGLU) backward", gated<gelu_tanh, backward>}};
}

}  // namespace oncejit::cli::reference
