#include <oncejit/ops/gated.hpp>

#include "gated_arguments.hpp"
#include "ops/indices.hpp"
#include "ops/row_layout.hpp"

namespace oncejit::ops {
namespace {

Checks gated_checks(Activation activation) {
  return Checks(activation == Activation::silu ? "swiglu" : "geglu");
}

/// Forward is backward without the two gradients, with its output in the place of the gate's gradient.
void run_gated(const Gated& operation, const GatedGradients& given, std::string_view output_name) {
  const Checks checks = gated_checks(given.activation);
  const Named gate{"gate", given.gate};
  const Named up{"up", given.up};
  const Named upstream{"out_gradient", given.out_gradient};
  const Named out{output_name, given.gate_gradient};
  const Named up_gradient{"up_gradient", given.up_gradient};
  checks.floating(gate);
  checks.alike(up, gate);
  checks.alike(out, gate);
  const Device device = checks.common_device({gate, up, upstream, out, up_gradient});
  checks.writable(out, {gate, up, upstream}, {up_gradient});
  checks.writable(up_gradient, {gate, up, upstream}, {});

  const RowLayout layout(
      checks, {&given.gate, &given.up, &given.gate_gradient, &given.out_gradient, &given.up_gradient});
  const std::int64_t width = vector_width_of(given.gate.dtype);
  const std::int64_t lanes = divide_up(layout.space().width, width);
  portable::GatedArguments packed{.lanes = divisor_of(lanes),
                                  .space = layout.space(),
                                  .gate = layout.rows_of(given.gate, width),
                                  .up = layout.rows_of(given.up, width),
                                  .out = layout.rows_of(given.gate_gradient, width),
                                  .out_gradient = layout.rows_of(given.out_gradient, width),
                                  .up_gradient = layout.rows_of(given.up_gradient, width)};
  const Kernel kernel = operation.kernel(given.gate.dtype, given.activation);
  const std::int64_t block_size = kernel.integer("block_size");
  launch_in_parts(layout.space().count, lanes, [&](std::uint32_t first_row, std::uint32_t threads) {
    packed.first_row = first_row;
    packed.threads = threads;
    kernel.launch({.grid = divide_up(threads, block_size),
                   .block = block_size,
                   .stream = given.stream,
                   .device = device,
                   .overlap = true},
                  packed);
  });
}

}  // namespace

Kernel Gated::kernel(DType dtype, Activation activation) const {
  static constexpr std::array<Value, 3> names{"silu", "gelu_tanh", "gelu_erf"};
  return template_.specialize({{"T", dtype}, {"activation", names.at(static_cast<std::size_t>(activation))}});
}

void Gated::forward(const GatedArguments& arguments) const {
  run_gated(*this,
            {.gate = arguments.gate,
             .up = arguments.up,
             .gate_gradient = arguments.out,
             .activation = arguments.activation,
             .stream = arguments.stream},
            "out");
}

void Gated::backward(const GatedGradients& arguments) const {
  const Checks checks = gated_checks(arguments.activation);
  checks.alike({"out_gradient", arguments.out_gradient}, {"gate", arguments.gate});
  checks.alike({"up_gradient", arguments.up_gradient}, {"gate", arguments.gate});
  run_gated(*this, arguments, "gate_gradient");
}

}  // namespace oncejit::ops
