// The cross entropies, each beside what it must give.
#include <oncejit/ops/cross_entropy.hpp>

#include "reference.hpp"

namespace oncejit::cli::reference {
namespace {

/// The labels of a mean loss, and what it and its gradient are for given logits.
struct Labelled {
  Labelled(Exercise& exercise, std::int64_t token_count, std::int64_t classes)
      : tokens(token_count),
        labels(exercise.input(
            i64, {tokens},
            table_of(tokens,
                     [&](std::int64_t token) { return static_cast<double>(token * 7919 % classes); }))),
        statistics(exercise.workspace(ops::CrossEntropy::statistics_size(tokens, classes))),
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

}  // namespace

std::vector<Operation> loss_operations() {
  using enum Pass;
  return {{"cross_entropy", cross_entropy<forward>},
          {"cross_entropy backward", cross_entropy<backward>},
          {"cross_entropy (linear)", linear_cross_entropy, false}};
}

}  // namespace oncejit::cli::reference
