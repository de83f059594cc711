// The built-in operations on the sizes of Llama 3 8B.
#include <oncejit/ops/gated.hpp>
#include <oncejit/ops/rope.hpp>
#include <oncejit/tuning.hpp>

#include "base/text.hpp"
#include "jit/loaded_template.hpp"

namespace oncejit {
namespace {

using ops::Tensor;

struct Step {
  std::int64_t tokens;
  bool backward = false;
};

/// Decoding, a batch of that, a prompt and training. The odd counts leave a block partly empty.
constexpr std::array<Step, 5> gpu_steps{{{1}, {64}, {1021}, {4096}, {4096, true}}};
/// The emulator only checks results.
constexpr std::array<Step, 2> emulator_steps{{{1}, {3, true}}};

std::string_view setting_of(const Kernel& kernel, std::string_view name) {
  return std::ranges::find(kernel.settings(), name, &Settings::value_type::first)->second;
}

Tensor scratch_tensor(Scratch& scratch, const Kernel& kernel, std::initializer_list<std::int64_t> shape) {
  Tensor tensor(nullptr, *dtype_named(setting_of(kernel, "T")), shape);
  tensor.data = scratch.buffer(tensor.dtype, tensor.size()).data();
  return tensor;
}

Trial::Launcher rope_trial(Scratch& scratch, const Kernel& kernel, Step step) {
  const std::int64_t head_dim = kernel.integer("head_dim") != 0 ? kernel.integer("head_dim") : 96;
  const auto heads = [&](std::int64_t count) {  // as a projection leaves them
    return scratch_tensor(scratch, kernel, {1, step.tokens, count, head_dim}).transposed(1, 2);
  };
  const auto table = [&] { return scratch_tensor(scratch, kernel, {step.tokens, head_dim}); };
  const ops::RopeArguments arguments{.q = heads(32),
                                     .k = heads(8),
                                     .cos = table(),
                                     .sin = table(),
                                     .q_out = heads(32),
                                     .k_out = heads(8),
                                     .interleaved = kernel.integer("interleaved") != 0};
  return [=](const Kernel& candidate) {
    const ops::Rope rope(candidate.origin());
    step.backward ? rope.backward(arguments) : rope.forward(arguments);
  };
}

Trial::Launcher gated_trial(Scratch& scratch, const Kernel& kernel, Step step) {
  const std::string_view name = setting_of(kernel, "activation");
  const ops::Activation activation = name == "silu"        ? ops::Activation::silu
                                     : name == "gelu_tanh" ? ops::Activation::gelu_tanh
                                                           : ops::Activation::gelu_erf;
  const auto rows = [&] { return scratch_tensor(scratch, kernel, {step.tokens, 14336}); };
  if (step.backward) {
    const ops::GatedGradients gradients{rows(), rows(), rows(), rows(), rows(), activation};
    return [=](const Kernel& candidate) { ops::Gated(candidate.origin()).backward(gradients); };
  }
  const ops::GatedArguments arguments{rows(), rows(), rows(), activation};
  return [=](const Kernel& candidate) { ops::Gated(candidate.origin()).forward(arguments); };
}

}  // namespace

std::vector<Trial> builtin_trials(const Kernel& kernel) {
  const jit::Recipe& recipe = kernel.specialization().owner().recipe();
  const std::string& name = recipe.name();
  if (recipe.origin().kind != jit::Origin::Kind::builtin || (name != "rope" && name != "gated")) {
    base::fail(Errc::invalid_argument,
               "{} has no built-in trials, as rope and gated do; give shapes, and say how to launch it",
               name);
  }
  const auto set_up = name == "rope" ? rope_trial : gated_trial;
  const bool emulated = kernel.device().target.platform() == Platform::host;
  std::vector<Trial> trials;
  for (const Step step : emulated ? std::span<const Step>(emulator_steps) : gpu_steps) {
    trials.push_back({base::format("tokens={}{}", step.tokens, step.backward ? " backward" : ""),
                      [=](Scratch& scratch) { return set_up(scratch, kernel, step); }});
  }
  return trials;
}

}  // namespace oncejit
