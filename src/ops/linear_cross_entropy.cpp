#include "ops/cross_entropy_launches.hpp"
#include "ops/indices.hpp"
#include "ops/row_layout.hpp"

namespace oncejit::ops {
namespace {

constexpr Checks linear_checks("linear_cross_entropy");

/// Each chunk reads and writes the weight's sums once. From about 1,000 tokens its product takes longer than
/// that.
constexpr std::int64_t most_chunk_tokens = 2048;

/// The chunks' gradients are not yet scaled by the loss's own. Most probabilities would be subnormal in f16,
/// so there they are kept this much larger.
float gradient_boost(DType dtype, bool upstream_is_known) {
  return dtype == f16 && !upstream_is_known ? 256 : 1;
}

void check_sums(Named sums, Named model) {
  if (!sums.tensor) return;
  linear_checks.dense_floats(sums, 0);
  if (sums.tensor.rank != model.tensor.rank || sums.tensor.shape != model.tensor.shape) {
    linear_checks.refuse("{} is {}, but must be shaped like {}, which is {}", sums.name,
                         to_string(sums.tensor), model.name, to_string(model.tensor));
  }
}

Device check_linear(const LinearCrossEntropyArguments& given) {
  const Named hidden{"hidden", given.hidden};
  const Named weight{"weight", given.weight};
  const Named logits{"logits", given.logits};
  const Named labels{"labels", given.objective.labels};
  const Named weights{"class_weights", given.objective.class_weights};
  const Named statistics{"statistics", given.statistics};
  const Named loss{"loss", given.loss};
  const Named upstream{"loss_gradient", given.loss_gradient};
  const Named hidden_sums{"hidden_sums", given.hidden_sums};
  const Named weight_sums{"weight_sums", given.weight_sums};
  linear_checks.floating(hidden);
  if (given.hidden.rank != 2 || given.weight.rank != 2 || given.weight.shape[1] != given.hidden.shape[1] ||
      given.weight.dtype != given.hidden.dtype) {
    linear_checks.refuse(
        "hidden is {} and weight is {}, but they must be [tokens, width] and [classes, width] of one dtype",
        to_string(given.hidden), to_string(given.weight));
  }
  if (given.logits.rank != 2 || given.logits.shape[0] < 1 || given.logits.shape[1] != given.weight.shape[0] ||
      given.logits.dtype != given.hidden.dtype) {
    linear_checks.refuse("logits is {}, but must be {}[chunk, {}] with a chunk of at least one token",
                         to_string(given.logits), name_of(given.hidden.dtype), given.weight.shape[0]);
  }
  check_sums(hidden_sums, hidden);
  check_sums(weight_sums, weight);
  const bool needs_upstream =
      given.objective.reduction == Reduction::none && (given.hidden_sums || given.weight_sums);
  if (needs_upstream != static_cast<bool>(given.loss_gradient)) {
    linear_checks.refuse("loss_gradient goes with the sums of an unreduced loss, and only with those");
  }
  if (!given.multiply)
    linear_checks.refuse("multiply is missing; give a function that queues a matrix product");
  const Device device = linear_checks.common_device(
      {hidden, weight, logits, labels, weights, statistics, loss, upstream, hidden_sums, weight_sums});
  const std::array outputs{logits, statistics, loss, hidden_sums, weight_sums};
  for (const auto* output = outputs.begin(); output != outputs.end(); ++output) {
    linear_checks.writable(*output, {}, {hidden, weight, labels, weights, upstream});
    for (const auto* other = outputs.begin(); other != output; ++other)
      linear_checks.writable(*output, {}, {*other});
  }
  return device;
}

}  // namespace

std::int64_t LinearCrossEntropy::chunk_tokens(std::int64_t tokens) {
  if (tokens <= most_chunk_tokens) return std::max<std::int64_t>(tokens, 1);
  // Chunks of about one size, in whole tiles of a matrix product.
  return divide_up(divide_up(tokens, divide_up(tokens, most_chunk_tokens)), 128) * 128;
}

void LinearCrossEntropy::forward(const LinearCrossEntropyArguments& arguments) const {
  const Launch launch{.stream = arguments.stream, .device = check_linear(arguments)};
  const auto& [weight, hidden_sums, weight_sums] =
      std::tie(arguments.weight, arguments.hidden_sums, arguments.weight_sums);
  const std::int64_t tokens = arguments.hidden.shape[0];
  const CrossEntropyLaunches launches(linear_checks, arguments.objective, arguments.statistics, tokens,
                                      weight.shape[0]);
  launches.check_loss({"loss", arguments.loss}, true);
  if (arguments.loss_gradient) launches.check_loss({"loss_gradient", arguments.loss_gradient}, false);
  const Kernel kernel = CrossEntropy(template_).kernel(weight.dtype);
  const float boost = gradient_boost(weight.dtype, static_cast<bool>(arguments.loss_gradient));
  const bool has_unit = boost != 1 && arguments.objective.class_weights && (hidden_sums || weight_sums);
  const auto scale = gradient_scale(arguments.loss_gradient, has_unit ? launches.divisor() : nullptr, boost);
  kernel.prepare(launch.device, launch.stream);  // so that a wrong device is refused before the first product
  if (has_unit) launches.find_unit(kernel, launch);

  // With no tokens there is one empty chunk, whose product sets the weight's sums to zero.
  for (std::int64_t first = 0; first == 0 || first < tokens; first += arguments.logits.shape[0]) {
    const std::int64_t count = std::min(arguments.logits.shape[0], tokens - first);
    const Tensor hidden = arguments.hidden.sliced(0, first, count);
    const Tensor logits = arguments.logits.sliced(0, 0, count);
    arguments.multiply({Product::Kind::logits, first, count, hidden, weight.transposed(0, 1), logits});
    launches.rows(kernel, launch, first, logits, arguments.loss,
                  hidden_sums || weight_sums ? logits : Tensor(), scale);
    if (hidden_sums)
      arguments.multiply({Product::Kind::hidden_gradient, first, count, logits, weight,
                          hidden_sums.sliced(0, first, count)});
    if (weight_sums)
      arguments.multiply({Product::Kind::weight_gradient, first, count, logits.transposed(0, 1), hidden,
                          weight_sums, first > 0});
  }
  launches.total(kernel, launch, arguments.loss, has_unit);
}

void LinearCrossEntropy::backward(const LinearGradient& arguments) const {
  const Named sums{"sums", arguments.sums};
  const Named statistics{"statistics", arguments.statistics};
  const Named upstream{"loss_gradient", arguments.loss_gradient};
  const Named gradient{"gradient", arguments.gradient};
  linear_checks.floating(gradient);
  linear_checks.dense_floats(sums, 0);
  check_sums(sums, gradient);
  linear_checks.dense_floats(statistics, 1);
  if (arguments.loss_gradient) linear_checks.dense_floats(upstream, 1);
  const auto addresses = reinterpret_cast<std::uintptr_t>(arguments.sums.data) |
                         reinterpret_cast<std::uintptr_t>(arguments.gradient.data);
  if (!is_dense(arguments.gradient) || addresses % 16 != 0)
    linear_checks.refuse("sums and gradient must be dense and aligned to 16 bytes");
  const Device device = linear_checks.common_device({sums, statistics, upstream, gradient});
  linear_checks.writable(gradient, {sums}, {statistics, upstream});

  const DType dtype = arguments.gradient.dtype;
  const bool reduced = static_cast<bool>(arguments.loss_gradient);
  const float* divisor = reduced ? static_cast<const float*>(arguments.statistics.data) : nullptr;
  const std::int64_t count = arguments.sums.size();
  CrossEntropy(template_)
      .kernel(dtype)
      .entry("scale_gradient")
      .launch({.grid = divide_up(count, 256 * vector_width_of(dtype)),
               .block = 256,
               .stream = arguments.stream,
               .device = device,
               .overlap = true},
              arguments.sums.data, arguments.gradient.data, count,
              gradient_scale(arguments.loss_gradient, divisor, 1 / gradient_boost(dtype, !reduced)));
}

}  // namespace oncejit::ops
