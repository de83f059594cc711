// Each built-in operation at the sizes of a model, beside what it must give, worked out in float64.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include <oncejit/ops/cross_entropy.hpp>
#include <oncejit/ops/decode_step.hpp>
#include <oncejit/ops/gated.hpp>
#include <oncejit/ops/rms_norm.hpp>
#include <oncejit/ops/rope.hpp>

#include "exercise.hpp"
#include "rope_trial.hpp"

namespace oncejit::cli {
namespace {

constexpr std::int64_t heads = RopeTrial::q_heads;
constexpr std::int64_t kv_heads = RopeTrial::k_heads;
constexpr std::int64_t head_dim = RopeTrial::head_dim;
constexpr std::int64_t model_width = heads * head_dim;
constexpr float eps = 1e-6F;

enum class Pass : std::uint8_t { forward, backward };

/// `make(0)`, `make(1)` and so on, end to end. Each is a number or a row of them.
Values table_of(std::int64_t count, const auto& make) {
  Values all;
  for (std::int64_t i = 0; i < count; ++i) {
    const Values part{make(i)};
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

double dot(const Values& left, const Values& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

double inverse_rms(const Values& row) {
  return 1 / std::sqrt((dot(row, row) / static_cast<double>(row.size())) + eps);
}

Values normalized(const Values& row, const Values& weight) {
  const double scale = inverse_rms(row);
  return table_of(std::ssize(row), [&](std::int64_t i) { return row[i] * scale * weight[i]; });
}

/// The tables hold a value for each pair. Backward turns the other way.
Values rotated(const Values& head, const Values& cos, const Values& sin, Pass pass = Pass::forward) {
  constexpr std::int64_t pairs = head_dim / 2;
  return table_of(head_dim, [&](std::int64_t i) {
    const double sign = (i < pairs) == (pass == Pass::forward) ? -1 : 1;
    return (head[i] * cos[i % pairs]) + (sign * head[(i + pairs) % head_dim] * sin[i % pairs]);
  });
}

double log_sum_exp(const Values& logits) {
  return std::log(std::accumulate(logits.begin(), logits.end(), 0.0,
                                  [](double sum, double logit) { return sum + std::exp(logit); }));
}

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

/// The labels of a mean loss, and what it and its gradient are for given logits.
struct Labelled {
  Labelled(Exercise& exercise, std::int64_t token_count, std::int64_t classes)
      : tokens(token_count),
        labels(exercise.input(
            i64, {tokens},
            table_of(tokens,
                     [&](std::int64_t token) { return static_cast<double>(token * 7919 % classes); }))),
        statistics(exercise.workspace(ops::CrossEntropy::statistics_size(tokens))),
        loss(exercise.output(f32, {1})) {}

  [[nodiscard]] Values loss_for(const auto& logits_of) const {
    double sum = 0;
    for (std::int64_t token = 0; token < tokens; ++token) {
      const Values logits = logits_of(token);
      sum += log_sum_exp(logits) - logits[static_cast<std::size_t>(labels.pattern[token])];
    }
    return {sum / static_cast<double>(tokens)};
  }

  [[nodiscard]] Values gradient_for(std::int64_t token, const Values& logits) const {
    const double total = log_sum_exp(logits);
    return table_of(std::ssize(logits), [&](std::int64_t i) {
      return (std::exp(logits[i] - total) - (static_cast<double>(i) == labels.pattern[token] ? 1 : 0)) /
             static_cast<double>(tokens);
    });
  }

  std::int64_t tokens;
  const Operand& labels;
  const Operand& statistics;
  const Operand& loss;
};

template <Pass pass>
void cross_entropy(Exercise& exercise) {
  constexpr std::int64_t classes = 32'000;
  const Labelled batch(exercise, exercise.rows_of(2 * classes), classes);
  const Operand& logits = exercise.input(bf16, {batch.tokens, classes}, 4);
  const ops::CrossEntropy operation(exercise.engine);
  ops::CrossEntropyArguments arguments{logits, {.labels = batch.labels}, batch.statistics, batch.loss};
  if (pass == Pass::forward) {
    exercise.run([&] { operation.forward(arguments); });
    return exercise.expect("the loss", batch.loss, [&] {
      return batch.loss_for([&](std::int64_t token) { return logits.row(token); });
    });
  }

  operation.forward(arguments);
  const Operand& gradient = exercise.output(bf16, {batch.tokens, classes});
  arguments.loss = exercise.input(f32, {1}, Values{1});
  arguments.logits_gradient = gradient;
  exercise.run([&] { operation.backward(arguments); });
  exercise.expect("the gradient", gradient, [&] {
    return table_of(batch.tokens,
                    [&](std::int64_t token) { return batch.gradient_for(token, logits.row(token)); });
  });
}

/// The products are the caller's, and here the host's. With the identity as the weight they are copies, so
/// the logits are the hidden states, and the two have one gradient.
void linear_cross_entropy(Exercise& exercise) {
  constexpr std::int64_t classes = 200;
  const Labelled batch(exercise, exercise.rows_of(2 * classes), classes);
  const Operand& hidden = exercise.input(bf16, {batch.tokens, classes}, 4);
  Values diagonal(classes + 1);
  diagonal[0] = 1;
  const Operand& logits = exercise.output(bf16, {batch.tokens, classes});
  const Operand& sums = exercise.output(f32, {batch.tokens, classes});
  const Operand& gradient = exercise.output(bf16, {batch.tokens, classes});
  const auto copy = [&](const ops::Product& product) {
    const bool forward = product.kind == ops::Product::Kind::logits;
    Exercise::write(forward ? logits : sums, Exercise::read(forward ? hidden : logits));
  };
  const ops::LinearCrossEntropy operation(exercise.engine);
  exercise.run([&] {
    operation.forward({.hidden = hidden,
                       .weight = exercise.input(bf16, {classes, classes}, diagonal),
                       .objective = {.labels = batch.labels},
                       .logits = logits,
                       .statistics = batch.statistics,
                       .loss = batch.loss,
                       .hidden_sums = sums,
                       .multiply = copy});
    operation.backward({sums, batch.statistics, exercise.input(f32, {1}, Values{1}), gradient});
  });
  exercise.expect("the loss", batch.loss,
                  [&] { return batch.loss_for([&](std::int64_t token) { return hidden.row(token); }); });
  exercise.expect("the gradient", gradient, [&] {
    return table_of(batch.tokens,
                    [&](std::int64_t token) { return batch.gradient_for(token, hidden.row(token)); });
  });
}

constexpr std::int64_t page_size = 16;

/// The numbers below `count`, each once and far from its neighbours, as a long-lived cache hands out pages.
Values scattered(std::int64_t count) {
  return table_of(count, [&](std::int64_t i) { return static_cast<double>(i * 1'000'003 % count); });
}

template <DType dtype, bool eight_bits>
void paged_attention(Exercise& exercise) {
  const bool cdna = exercise.device.warp_size == 64;
  const DType cache_dtype = !eight_bits ? dtype : cdna ? f8_e4m3fnuz : f8_e4m3;
  const Values lengths = exercise.timed() ? Values{4096} : Values{1, 16, 17, 100, 600};
  const std::int64_t pages_each = (std::llround(lengths.back()) + page_size - 1) / page_size;
  const std::int64_t sequences = exercise.rows_of(pages_each * page_size * kv_heads * head_dim *
                                                  static_cast<std::int64_t>(size_of(cache_dtype)));
  const Operand& q = exercise.input(dtype, {sequences, heads, head_dim}, 4);
  const Operand& k = exercise.input(cache_dtype, {sequences * pages_each, page_size, kv_heads, head_dim});
  const Operand& v = exercise.input(cache_dtype, {sequences * pages_each, page_size, kv_heads, head_dim});
  const Operand& table = exercise.input(i32, {sequences, pages_each}, scattered(sequences * pages_each));
  const Operand& out = exercise.output(dtype, {sequences, heads, head_dim});
  ops::PagedAttentionArguments arguments{.q = q,
                                         .cache = {k, v},
                                         .block_table = table,
                                         .seq_lens = exercise.input(i32, {sequences}, lengths),
                                         .out = out};
  arguments.workspace = exercise.workspace(ops::PagedAttention::workspace_size(arguments));
  const ops::PagedAttention operation(exercise.engine);
  exercise.run([&] { operation.forward(arguments); });

  const auto attended = [&](std::int64_t row) {
    const std::int64_t sequence = row / heads;
    const auto cache_row = [&](std::int64_t token) {
      const auto page = std::llround(table.pattern[(sequence * pages_each) + (token / page_size)]);
      return (((page * page_size) + (token % page_size)) * kv_heads) + (row % heads / (heads / kv_heads));
    };
    const Values query = q.row(row);
    const Values logits = table_of(std::llround(lengths[sequence]), [&](std::int64_t token) {
      return dot(query, k.row(cache_row(token))) / std::sqrt(head_dim);
    });
    const double total = log_sum_exp(logits);
    Values sums(head_dim);
    for (std::int64_t token = 0; token < std::ssize(logits); ++token) {
      const double weight = std::exp(logits[token] - total);
      std::ranges::transform(sums, v.row(cache_row(token)), sums.begin(),
                             [&](double sum, double value) { return sum + (weight * value); });
    }
    return sums;
  };
  exercise.expect("out", out, [&] { return table_of(sequences * heads, attended); });
}

/// Each token has a row of the tables and a slot of its own, and the slots fill the cache.
void decode_step(Exercise& exercise) {
  const std::int64_t pages = exercise.rows_of(2 * model_width * page_size);
  const std::int64_t tokens = pages * page_size;
  const Operand& q = exercise.input(bf16, {tokens, heads, head_dim});
  const Operand& k = exercise.input(bf16, {tokens, kv_heads, head_dim});
  const Operand& v = exercise.input(bf16, {tokens, kv_heads, head_dim});
  const Operand& q_weight = exercise.input(bf16, {head_dim});
  const Operand& k_weight = exercise.input(bf16, {head_dim});
  const Operand& cos = exercise.input(bf16, {tokens, head_dim / 2});
  const Operand& sin = exercise.input(bf16, {tokens, head_dim / 2});
  const Operand& places = exercise.input(i64, {tokens}, scattered(tokens));
  const Operand& q_out = exercise.output(bf16, {tokens, heads, head_dim});
  const Operand& keys = exercise.output(bf16, {pages, page_size, kv_heads, head_dim});
  const Operand& values = exercise.output(bf16, {pages, page_size, kv_heads, head_dim});
  const ops::DecodeStep operation(exercise.engine);
  exercise.run([&] {
    operation.forward({.q = q,
                       .k = k,
                       .v = v,
                       .q_weight = q_weight,
                       .k_weight = k_weight,
                       .cos = cos,
                       .sin = sin,
                       .positions = places,
                       .slots = places,
                       .cache = {keys, values},
                       .q_out = q_out,
                       .eps = eps,
                       .rounding = ops::Rounding::fp32,
                       .rotary_dim = head_dim});
  });

  const auto prepared = [&](const Operand& in, const Operand& weight, std::int64_t row) {
    const auto position = std::llround(places.pattern[row / in.tensor.shape[1]]);
    return rotated(normalized(in.row(row), weight.values()), cos.row(position), sin.row(position));
  };
  const auto in_cache = [&](const auto& head_of) {
    return table_of(tokens * kv_heads, [&](std::int64_t row) {
      const std::int64_t slot = row / kv_heads;
      const auto token =
          std::ranges::find(places.pattern, static_cast<double>(slot)) - places.pattern.begin();
      return head_of((token * kv_heads) + (row % kv_heads));
    });
  };
  exercise.expect("q", q_out, [&] {
    return table_of(tokens * heads, [&](std::int64_t row) { return prepared(q, q_weight, row); });
  });
  exercise.expect("the keys", keys,
                  [&] { return in_cache([&](std::int64_t row) { return prepared(k, k_weight, row); }); });
  exercise.expect("the values", values,
                  [&] { return in_cache([&](std::int64_t row) { return v.row(row); }); });
}

}  // namespace

std::vector<Operation> built_in_operations() {
  using enum ops::Activation;
  using enum Pass;
  return {{"rope", rope<forward>},
          {"rope backward", rope<backward>},
          {"rms_norm", rms_norm},
          {"rms_norm backward", rms_norm_backward},
          {"gated (SwiGLU)", gated<silu, forward>},
          {"gated (SwiGLU) backward", gated<silu, backward>},
          {"gated (GeGLU)", gated<gelu_tanh, forward>},
          {"gated (GeGLU) backward", gated<gelu_tanh, backward>},
          {"cross_entropy", cross_entropy<forward>},
          {"cross_entropy backward", cross_entropy<backward>},
          {"cross_entropy (linear)", linear_cross_entropy, false},
          {"paged_attention", paged_attention<bf16, false>},
          {"paged_attention (f16, fp8 cache)", paged_attention<f16, true>},
          {"decode_step", decode_step}};
}

}  // namespace oncejit::cli
