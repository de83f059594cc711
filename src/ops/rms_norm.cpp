#include <oncejit/ops/rms_norm.hpp>

#include "ops/indices.hpp"
#include "ops/row_layout.hpp"
#include "rms_norm_arguments.hpp"

namespace oncejit::ops {
namespace {

constexpr Checks norm_checks("rms_norm");

/// How threads cover the rows.
struct NormPlan {
  NormPlan(const RowLayout& layout, DType dtype, std::int64_t vectors, std::int64_t block_size)
      : rows(layout.space().count), width(layout.space().width), vector_width(vector_width_of(dtype)) {
    const std::int64_t threads = divide_up(width, vector_width * vectors);
    block = row_block(threads, block_size);
    tiles = std::max<std::int64_t>(divide_up(threads, block.x), 1);
  }

  std::int64_t rows;
  std::int64_t width;
  std::int64_t vector_width;
  Dim3 block;
  std::int64_t tiles = 1;
};

/// Backward's blocks stay resident, 1,024 threads to a multiprocessor, and each has a row of the workspace.
struct NormBackwardPlan : NormPlan {
  NormBackwardPlan(const RowLayout& layout, DType dtype, const DeviceInfo& device)
      : NormPlan(layout, dtype, portable::rms_norm_backward_vectors, 512),
        blocks(std::min(
            divide_up(rows, block.y),
            std::max<std::int64_t>(device.multiprocessors * (1024 / (block.x * block.y)) / tiles, 1))) {}

  [[nodiscard]] std::int64_t workspace_size() const {
    return (blocks * width) + (tiles > 1 ? rows * tiles * 2 : 0);
  }

  /// Prefetches pay where a width leaves threads idle or a block has few rows. Else they cost about 4%.
  [[nodiscard]] bool looks_ahead(const DeviceInfo& device) const {
    const std::int64_t busy_threads =
        blocks * block.y * width / (vector_width * portable::rms_norm_backward_vectors);
    return busy_threads <= std::int64_t{768} * device.multiprocessors || rows <= 8 * blocks * block.y;
  }

  std::int64_t blocks;
};

template <class Arguments>
portable::RmsNormCommon norm_common(const Arguments& given, const RowLayout& layout, const NormPlan& plan) {
  const Tensor& weight = given.weight;
  norm_checks.optional_floats({"weight", weight}, plan.width);
  norm_checks.eps(given.eps);
  return {.space = layout.space(),
          .tiles = narrow(plan.tiles),
          .eps = given.eps,
          .inverse_width = 1 / static_cast<float>(std::max<std::int64_t>(plan.width, 1)),
          .weight_offset = !weight || given.rounding == Rounding::gemma ? 1.0F : 0.0F,
          .x = layout.rows_of(given.x, plan.vector_width),
          .weight = plain_rows(weight, plan.vector_width)};
}

}  // namespace

Kernel RmsNorm::kernel(DType dtype, DType weight_dtype) const {
  return template_.specialize({{"T", dtype}, {"Weight", weight_dtype}});
}

void RmsNorm::forward(const RmsNormArguments& arguments) const {
  const Named x{"x", arguments.x};
  const Named weight{"weight", arguments.weight};
  const Named out{"out", arguments.out};
  const Named residual{"residual", arguments.residual};
  const Named sum{"sum", arguments.sum};
  norm_checks.floating(x);
  norm_checks.alike(out, x);
  if (arguments.residual) norm_checks.alike(residual, x);
  norm_checks.alike(sum, residual);
  const Device device = norm_checks.common_device({x, weight, out, residual, sum});
  norm_checks.writable(out, {x, residual}, {weight, sum});
  norm_checks.writable(sum, {x, residual}, {weight});

  const RowLayout layout(norm_checks, {&arguments.x, &arguments.out, &arguments.residual, &arguments.sum});
  const NormPlan plan(layout, arguments.x.dtype, portable::rms_norm_vectors, 128);
  const portable::RmsNormForward packed{.common = norm_common(arguments, layout, plan),
                                        .round_before_weight = arguments.rounding == Rounding::llama,
                                        .residual = layout.rows_of(arguments.residual, plan.vector_width),
                                        .sum = layout.rows_of(arguments.sum, plan.vector_width),
                                        .out = layout.rows_of(arguments.out, plan.vector_width)};
  kernel(arguments.x.dtype, (arguments.weight ? arguments.weight : arguments.x).dtype)
      .launch({.grid = divide_up(plan.rows, plan.block.y),
               .block = plan.block,
               .stream = arguments.stream,
               .device = device,
               .overlap = true},
              packed);
}

std::int64_t RmsNorm::workspace_size(const Tensor& x, Stream stream) const {
  norm_checks.floating({"x", x});
  return NormBackwardPlan(RowLayout(norm_checks, {&x}), x.dtype, template_.device(x.device, stream))
      .workspace_size();
}

void RmsNorm::backward(const RmsNormGradients& arguments) const {
  const Named x{"x", arguments.x};
  const Named weight{"weight", arguments.weight};
  const Named out_gradient{"out_gradient", arguments.out_gradient};
  const Named sum_gradient{"sum_gradient", arguments.sum_gradient};
  const Named x_gradient{"x_gradient", arguments.x_gradient};
  const Named weight_gradient{"weight_gradient", arguments.weight_gradient};
  const Named workspace{"workspace", arguments.workspace};
  norm_checks.floating(x);
  norm_checks.alike(out_gradient, x);
  norm_checks.alike(x_gradient, x);
  if (arguments.sum_gradient) norm_checks.alike(sum_gradient, x);
  if (arguments.weight_gradient) norm_checks.alike(weight_gradient, weight);
  const Device device = norm_checks.common_device(
      {x, weight, out_gradient, sum_gradient, x_gradient, weight_gradient, workspace});
  norm_checks.writable(x_gradient, {x, out_gradient, sum_gradient}, {weight, weight_gradient, workspace});
  norm_checks.writable(weight_gradient, {}, {workspace});
  norm_checks.writable(workspace, {}, {x, weight, out_gradient, sum_gradient});

  const RowLayout layout(
      norm_checks, {&arguments.x, &arguments.out_gradient, &arguments.sum_gradient, &arguments.x_gradient});
  const DType dtype = arguments.x.dtype;
  const DeviceInfo& info = template_.device(device, arguments.stream);
  const NormBackwardPlan plan(layout, dtype, info);
  norm_checks.dense_floats(workspace, plan.workspace_size());
  auto* const parts = static_cast<float*>(arguments.workspace.data);
  portable::RmsNormBackward packed{.common = norm_common(arguments, layout, plan),
                                   .only_sums = plan.tiles > 1,
                                   .looks_ahead = plan.looks_ahead(info),
                                   .tile_sums = parts + (plan.blocks * plan.width),
                                   .weight_parts = arguments.weight_gradient ? parts : nullptr,
                                   .out_gradient = layout.rows_of(arguments.out_gradient, plan.vector_width),
                                   .sum_gradient = layout.rows_of(arguments.sum_gradient, plan.vector_width),
                                   .x_gradient = layout.rows_of(arguments.x_gradient, plan.vector_width)};

  const Kernel rows =
      kernel(dtype, arguments.weight ? arguments.weight.dtype : dtype).entry("rms_norm_backward");
  Launch launch{.grid = {plan.blocks, plan.tiles},
                .block = plan.block,
                .stream = arguments.stream,
                .device = device,
                .overlap = true};
  if (packed.only_sums) rows.launch(launch, packed);
  packed.only_sums = false;
  rows.launch(launch, packed);
  if (!arguments.weight_gradient) return;

  launch.grid = divide_up(plan.width, 32);
  launch.block = {32, 32};
  rows.entry("rms_norm_weight_gradient")
      .launch(launch, parts, plan.blocks, plan.width, arguments.weight_gradient.data,
              arguments.weight_gradient.strides[0]);
}

}  // namespace oncejit::ops
