#include <cmath>

#include "ops/cross_entropy_launches.hpp"
#include "ops/indices.hpp"
#include "ops/row_layout.hpp"

namespace oncejit::ops {
namespace {

/// How threads cover the rows. The order of a row's sums follows from its width, never from the other rows.
struct RowPlan {
  RowPlan(const Tensor& logits, bool measures, bool writes_gradient) {
    constexpr std::int64_t most_parts = 32;
    constexpr std::int64_t blocks_wanted = 8192;
    const auto [rows, classes] = std::pair(logits.shape[0], logits.shape[1]);
    const std::int64_t thread_width = vector_width_of(logits.dtype) * portable::cross_entropy_vectors;
    if (!writes_gradient)
      parts = std::clamp<std::int64_t>(classes / CrossEntropy::part_classes, 1, most_parts);
    const std::int64_t threads = divide_up(classes, thread_width * parts);
    // Many tiles to a thread spread the cost of the sums at a row's end. But a launch that reads rows twice
    // gives a multiprocessor one at a time, or two of up to 128 KiB, so that they stay in the caches.
    block = measures && writes_gradient ? row_block(divide_up(threads, 4), 128, threads <= 4096 ? 512 : 1024)
                                        : row_block(divide_up(threads, 8), 128, 256);
    part_width = divide_up(threads, 16) * 16 * thread_width;
    grid = {divide_up(rows, block.y), parts};
    if (measures) return;
    const std::int64_t tiles = divide_up(threads, block.x);
    const std::int64_t least_tiles = rows * tiles > blocks_wanted ? 4 : 1;
    grid.y = std::min(divide_up(blocks_wanted, std::max<std::int64_t>(grid.x, 1)),
                      std::max<std::int64_t>(tiles / least_tiles, 1));
  }

  Dim3 grid;
  Dim3 block;
  std::int64_t parts = 1;
  std::int64_t part_width = 0;
};

}  // namespace

CrossEntropyLaunches::CrossEntropyLaunches(const Checks& checks, const Objective& objective,
                                           const Tensor& statistics, std::int64_t tokens,
                                           std::int64_t classes, bool measures)
    : checks_(checks),
      objective_(objective),
      statistics_(static_cast<float*>(statistics.data)),
      tokens_(tokens),
      classes_(classes) {
  static_assert(sizeof(portable::RowStatistics) == 4 * sizeof(float) &&
                sizeof(portable::RowSums) == 4 * sizeof(float));
  const auto& [labels, weights] = std::tie(objective.labels, objective.class_weights);
  if (labels.rank != 1 || labels.shape[0] != tokens || (labels.dtype != i32 && labels.dtype != i64)) {
    checks.refuse("labels is {}, but must be [{}] of i32 or i64: a class for each token", to_string(labels),
                  tokens);
  }
  if (tokens > most_indices || classes > most_indices / 2) {
    checks.refuse("there are {} tokens of {} classes, but a call takes fewer than 2^31 and 2^30", tokens,
                  classes);
  }
  if (weights && (weights.rank != 1 || weights.shape[0] != classes)) {
    checks.refuse("the class weights are {}, but must be [{}]", to_string(weights), classes);
  }
  if (weights) checks.dense_floats({"class_weights", weights}, classes);
  checks.dense_floats({"statistics", statistics},
                      CrossEntropy::statistics_size(tokens, measures ? classes : 0));
  if (!(objective.label_smoothing >= 0) || objective.label_smoothing > 1) {
    checks.refuse("label_smoothing is {}, but must be from 0 to 1", objective.label_smoothing);
  }
  if (const float cap = objective.softcap.value_or(1); !std::isnormal(cap) || cap < 0) {
    checks.refuse("softcap is {}, but must be positive and finite, or left out", cap);
  }
  if (!std::isfinite(objective.z_loss)) checks.refuse("z_loss is {}, but must be finite", objective.z_loss);
}

void CrossEntropyLaunches::check_loss(Named loss, bool is_output) const {
  const std::int64_t count = objective_.reduction == Reduction::none ? tokens_ : 1;
  const Tensor& tensor = loss.tensor;
  if (!tensor || tensor.dtype != f32 || tensor.rank > 1 || tensor.size() != count ||
      (is_output && !is_dense(tensor))) {
    checks_.refuse("{} is {}, but must be {}f32[{}]", loss.name, to_string(tensor), is_output ? "dense " : "",
                   count);
  }
}

portable::Labels CrossEntropyLaunches::labels_from(std::int64_t first_token) const {
  const portable::Rows labels = plain_rows(objective_.labels, 1);
  return {.data = labels.data + (first_token * labels.column_stride),
          .stride = labels.column_stride,
          .ignored = objective_.ignore_index,
          .class_weights = static_cast<const float*>(objective_.class_weights.data),
          .classes = narrow(classes_),
          .wide = objective_.labels.dtype == i64};
}

void CrossEntropyLaunches::rows(const Kernel& kernel, Launch launch, std::int64_t first_token,
                                const Tensor& logits, const Tensor& loss, const Tensor& gradient,
                                portable::GradientScale scale) const {
  const std::int64_t width = vector_width_of(logits.dtype);
  scale.upstream += first_token * scale.stride;
  const RowPlan plan(logits, static_cast<bool>(loss), static_cast<bool>(gradient));
  auto* const statistics = reinterpret_cast<portable::RowStatistics*>(statistics_ + 1);
  portable::CrossEntropyArguments packed{
      .rows = narrow(logits.shape[0]),
      .measures = static_cast<bool>(loss),
      .parts = narrow(plan.parts),
      .part_width = narrow(plan.part_width),
      .part_sums = reinterpret_cast<portable::RowSums*>(statistics + tokens_),
      .smoothing = objective_.label_smoothing,
      .softcap = objective_.softcap.value_or(0),
      .z_loss = objective_.z_loss,
      .labels = labels_from(first_token),
      .statistics = statistics + first_token,
      .losses = loss && objective_.reduction == Reduction::none ? static_cast<float*>(loss.data) + first_token
                                                                : nullptr,
      .scale = scale,
      .logits = plain_rows(logits, width),
      .gradient = plain_rows(gradient, width)};
  launch.grid = plan.grid;
  launch.block = plan.block;
  launch.overlap = true;
  kernel.launch(launch, packed);
  if (plan.parts == 1) return;

  packed.joins = true;
  launch.block = row_block(plan.parts, 128);
  launch.grid = divide_up(packed.rows, launch.block.y);
  kernel.launch(launch, packed);
}

void CrossEntropyLaunches::find_unit(const Kernel& kernel, Launch launch) const {
  launch.block = 256;
  launch.overlap = true;
  kernel.entry("gradient_unit")
      .launch(launch, tokens_, labels_from(0), objective_.label_smoothing, objective_.z_loss, divisor());
}

void CrossEntropyLaunches::total(const Kernel& kernel, Launch launch, const Tensor& loss,
                                 bool has_unit) const {
  const bool reduces = objective_.reduction != Reduction::none;  // otherwise it only sets the divisor
  launch.block = reduces && tokens_ > 256 ? 1024 : 64;
  launch.overlap = true;
  kernel.entry("cross_entropy_total")
      .launch(launch, statistics_ + 1, reduces ? tokens_ : 0, labels_from(0),
              objective_.reduction == Reduction::mean, has_unit, reduces ? loss.data : nullptr, divisor());
}

portable::GradientScale gradient_scale(const Tensor& upstream, const float* divisor, float constant) {
  return {static_cast<const float*>(upstream.data), upstream.size() > 1 ? upstream.strides[0] : 0, divisor,
          constant};
}

namespace {

void run_cross_entropy(const CrossEntropy& operation, const CrossEntropyArguments& given, bool backward) {
  constexpr Checks checks("cross_entropy");
  const Tensor none;
  const Named logits{"logits", given.logits};
  const Named labels{"labels", given.objective.labels};
  const Named weights{"class_weights", given.objective.class_weights};
  const Named statistics{"statistics", given.statistics};
  const Named loss{"loss", given.loss};
  const Named gradient{"logits_gradient", backward ? given.logits_gradient : none};
  if (given.logits.rank != 2)
    checks.refuse("logits is {}, but must be [tokens, classes]", to_string(given.logits));
  checks.floating(logits);
  const CrossEntropyLaunches launches(checks, given.objective, given.statistics, given.logits.shape[0],
                                      given.logits.shape[1], !backward);
  launches.check_loss(loss, !backward);
  const Launch launch{.stream = given.stream,
                      .device = checks.common_device({logits, labels, weights, statistics, loss, gradient})};
  const Kernel kernel = operation.kernel(given.logits.dtype);

  if (backward) {
    checks.alike(gradient, logits);
    checks.writable(gradient, {logits}, {labels, weights, statistics, loss});
    const float* divisor = given.objective.reduction == Reduction::mean ? launches.divisor() : nullptr;
    launches.rows(kernel, launch, 0, given.logits, none, gradient.tensor,
                  gradient_scale(given.loss, divisor));
  } else {
    checks.writable(statistics, {}, {logits, labels, weights, loss});
    checks.writable(loss, {}, {logits, labels, weights});
    launches.rows(kernel, launch, 0, given.logits, given.loss, none, {});
    launches.total(kernel, launch, given.loss);
  }
}

}  // namespace

void CrossEntropy::forward(const CrossEntropyArguments& arguments) const {
  run_cross_entropy(*this, arguments, false);
}
void CrossEntropy::backward(const CrossEntropyArguments& arguments) const {
  run_cross_entropy(*this, arguments, true);
}

}  // namespace oncejit::ops
