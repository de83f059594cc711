// The built-in operations on arrays that the caller has allocated. oncejit.torch is their public face.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <oncejit/ops/cross_entropy.hpp>
#include <oncejit/ops/decode_step.hpp>
#include <oncejit/ops/gated.hpp>
#include <oncejit/ops/rms_norm.hpp>
#include <oncejit/ops/rope.hpp>

#include "arrays.hpp"
#include "engine.hpp"

namespace oncejit::python {
namespace {

using nb::handle;

/// `names` are in the order of the enumerators.
template <class Enum>
Enum chosen(std::string_view what, std::string_view name, const std::array<std::string_view, 3>& names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  std::string message(what);
  message.append(" is '").append(name).append("', but must be one of");
  for (const auto each : names) message.append(" '").append(each).append("'");
  refuse(message);
}

ops::Rounding rounding_named(std::string_view name, std::string_view what = "rms_norm: rounding") {
  return chosen<ops::Rounding>(what, name, {"llama", "fp32", "gemma"});
}

ops::Activation activation_named(std::string_view name) {
  return chosen<ops::Activation>("activation", name, {"silu", "gelu_tanh", "gelu_erf"});
}

ops::Objective objective_from(handle labels, handle class_weights, std::string_view reduction,
                              std::int64_t ignore_index, float label_smoothing, std::optional<float> softcap,
                              float z_loss) {
  return {tensor_from(labels),
          tensor_from(class_weights),
          chosen<ops::Reduction>("reduction", reduction, {"mean", "sum", "none"}),
          ignore_index,
          label_smoothing,
          softcap,
          z_loss};
}

void rope(handle q, handle k, handle cos, handle sin, handle positions, bool interleaved,
          std::optional<std::int64_t> rotary_dim, bool backward, handle q_out, handle k_out) {
  ops::RopeArguments arguments{.q = tensor_from(q),
                               .k = tensor_from(k),
                               .cos = tensor_from(cos),
                               .sin = tensor_from(sin),
                               .q_out = tensor_from(q_out),
                               .k_out = tensor_from(k_out),
                               .positions = tensor_from(positions),
                               .interleaved = interleaved,
                               .rotary_dim = rotary_dim};
  arguments.stream = current_stream(q, arguments.q.device);
  const auto operation = default_operation<ops::Rope>();
  backward ? operation.backward(arguments) : operation.forward(arguments);
}

void rms_norm(handle x, handle weight, float eps, std::string_view rounding, handle out, handle residual,
              handle sum) {
  ops::RmsNormArguments arguments{tensor_from(x),          tensor_from(weight), tensor_from(out),
                                  tensor_from(residual),   tensor_from(sum),    eps,
                                  rounding_named(rounding)};
  arguments.stream = current_stream(x, arguments.x.device);
  default_operation<ops::RmsNorm>().forward(arguments);
}

std::int64_t rms_norm_workspace_size(handle x) {
  return default_operation<ops::RmsNorm>().workspace_size(tensor_from(x));
}

void rms_norm_backward(handle x, handle weight, handle out_gradient, handle sum_gradient, float eps,
                       std::string_view rounding, handle workspace, handle x_gradient,
                       handle weight_gradient) {
  ops::RmsNormGradients arguments{tensor_from(x),
                                  tensor_from(weight),
                                  tensor_from(out_gradient),
                                  tensor_from(sum_gradient),
                                  tensor_from(x_gradient),
                                  tensor_from(weight_gradient),
                                  tensor_from(workspace),
                                  eps,
                                  rounding_named(rounding)};
  arguments.stream = current_stream(x, arguments.x.device);
  default_operation<ops::RmsNorm>().backward(arguments);
}

void gated(handle gate, handle up, std::string_view activation, handle out) {
  ops::GatedArguments arguments{tensor_from(gate), tensor_from(up), tensor_from(out),
                                activation_named(activation)};
  arguments.stream = current_stream(gate, arguments.gate.device);
  default_operation<ops::Gated>().forward(arguments);
}

void gated_backward(handle gate, handle up, handle out_gradient, std::string_view activation,
                    handle gate_gradient, handle up_gradient) {
  ops::GatedGradients arguments{tensor_from(gate),         tensor_from(up),
                                tensor_from(out_gradient), tensor_from(gate_gradient),
                                tensor_from(up_gradient),  activation_named(activation)};
  arguments.stream = current_stream(gate, arguments.gate.device);
  default_operation<ops::Gated>().backward(arguments);
}

/// Backward, where there is a `logits_gradient`.
void cross_entropy(handle logits, handle loss, handle statistics, handle logits_gradient,
                   const ops::Objective& objective) {
  ops::CrossEntropyArguments arguments{tensor_from(logits), objective, tensor_from(statistics),
                                       tensor_from(loss), tensor_from(logits_gradient)};
  arguments.stream = current_stream(logits, arguments.logits.device);
  const auto operation = default_operation<ops::CrossEntropy>();
  arguments.logits_gradient ? operation.backward(arguments) : operation.forward(arguments);
}

/// `multiply` gets a product's kind, its first token, its number of tokens, and whether it accumulates.
void linear_cross_entropy(handle hidden, handle weight, handle logits, handle loss, handle statistics,
                          handle hidden_sums, handle weight_sums, handle loss_gradient, handle multiply,
                          const ops::Objective& objective) {
  const auto queue = [&](const ops::Product& product) {
    constexpr std::array kinds{"logits", "hidden_gradient", "weight_gradient"};
    multiply(kinds.at(static_cast<std::size_t>(product.kind)), product.first_token, product.tokens,
             product.accumulate);
  };
  ops::LinearCrossEntropyArguments arguments{tensor_from(hidden),
                                             tensor_from(weight),
                                             objective,
                                             tensor_from(logits),
                                             tensor_from(statistics),
                                             tensor_from(loss),
                                             tensor_from(hidden_sums),
                                             tensor_from(weight_sums),
                                             tensor_from(loss_gradient),
                                             queue};
  arguments.stream = current_stream(hidden, arguments.hidden.device);
  default_operation<ops::LinearCrossEntropy>().forward(arguments);
}

void linear_cross_entropy_backward(handle sums, handle statistics, handle loss_gradient, handle gradient) {
  ops::LinearGradient arguments{tensor_from(sums), tensor_from(statistics), tensor_from(loss_gradient),
                                tensor_from(gradient)};
  arguments.stream = current_stream(sums, arguments.sums.device);
  default_operation<ops::LinearCrossEntropy>().backward(arguments);
}

std::int64_t paged_attention_workspace_size(handle q, handle k_cache, handle block_table,
                                            handle query_offsets) {
  const ops::Tensor keys = tensor_from(k_cache);
  return ops::PagedAttention::workspace_size({.q = tensor_from(q),
                                              .cache = {.k = keys, .v = keys},
                                              .block_table = tensor_from(block_table),
                                              .query_offsets = tensor_from(query_offsets)});
}

ops::PagedCache cache_from(handle k_cache, handle v_cache, handle k_scale, handle v_scale) {
  if (PyFloat_Check(k_scale.ptr()) || PyFloat_Check(v_scale.ptr()))
    refuse("k_scale or v_scale is a number, but each must be an f32 tensor on the cache's device");
  return {tensor_from(k_cache), tensor_from(v_cache), tensor_from(k_scale), tensor_from(v_scale)};
}

void paged_attention(handle q, handle k_cache, handle v_cache, handle k_scale, handle v_scale,
                     handle block_table, handle seq_lens, handle query_offsets, handle sinks,
                     std::optional<float> scale, std::optional<std::int64_t> window,
                     std::optional<float> softcap, handle workspace, handle out, handle log_sum_exp) {
  ops::PagedAttentionArguments arguments{.q = tensor_from(q),
                                         .cache = cache_from(k_cache, v_cache, k_scale, v_scale),
                                         .block_table = tensor_from(block_table),
                                         .seq_lens = tensor_from(seq_lens),
                                         .query_offsets = tensor_from(query_offsets),
                                         .sinks = tensor_from(sinks),
                                         .out = tensor_from(out),
                                         .log_sum_exp = tensor_from(log_sum_exp),
                                         .workspace = tensor_from(workspace),
                                         .scale = scale,
                                         .window = window,
                                         .softcap = softcap};
  arguments.stream = current_stream(q, arguments.q.device);
  default_operation<ops::PagedAttention>().forward(arguments);
}

void decode_step(handle q, handle k, handle v, handle cos, handle sin, handle positions, handle k_cache,
                 handle v_cache, handle k_scale, handle v_scale, handle slots, handle q_weight,
                 handle k_weight, float eps, std::string_view rounding, bool interleaved,
                 std::optional<std::int64_t> rotary_dim, handle q_out) {
  ops::DecodeStepArguments arguments{.q = tensor_from(q),
                                     .k = tensor_from(k),
                                     .v = tensor_from(v),
                                     .q_weight = tensor_from(q_weight),
                                     .k_weight = tensor_from(k_weight),
                                     .cos = tensor_from(cos),
                                     .sin = tensor_from(sin),
                                     .positions = tensor_from(positions),
                                     .slots = tensor_from(slots),
                                     .cache = cache_from(k_cache, v_cache, k_scale, v_scale),
                                     .q_out = tensor_from(q_out),
                                     .eps = eps,
                                     .rounding = rounding_named(rounding, "decode_step: rounding"),
                                     .interleaved = interleaved,
                                     .rotary_dim = rotary_dim};
  arguments.stream = current_stream(q, arguments.q.device);
  default_operation<ops::DecodeStep>().forward(arguments);
}

template <class Parameter>
auto takes_none_if_it_can() {
  if constexpr (std::is_same_v<Parameter, handle> || requires(Parameter optional) { optional.has_value(); }) {
    return nb::arg().none();
  } else {
    return nb::arg();
  }
}

template <class Result, class... Parameters>
void bind_operation(nb::module_& module, const char* name, Result (*function)(Parameters...)) {
  module.def(name, function, takes_none_if_it_can<Parameters>()...);
}

}  // namespace

void bind_operations(nb::module_& module) {
  bind_operation(module, "rope", rope);
  bind_operation(module, "rms_norm", rms_norm);
  bind_operation(module, "rms_norm_workspace_size", rms_norm_workspace_size);
  bind_operation(module, "rms_norm_backward", rms_norm_backward);
  bind_operation(module, "gated", gated);
  bind_operation(module, "gated_backward", gated_backward);
  const nb::class_<ops::Objective> objective(module,
                                             "Objective");  // it views its tensors, so it serves one call
  bind_operation(module, "objective", objective_from);
  bind_operation(module, "cross_entropy", cross_entropy);
  bind_operation(module, "chunk_tokens", ops::LinearCrossEntropy::chunk_tokens);
  bind_operation(module, "linear_cross_entropy", linear_cross_entropy);
  bind_operation(module, "linear_cross_entropy_backward", linear_cross_entropy_backward);
  bind_operation(module, "paged_attention", paged_attention);
  bind_operation(module, "paged_attention_workspace_size", paged_attention_workspace_size);
  bind_operation(module, "decode_step", decode_step);
  bind_operation(module, "statistics_size", ops::CrossEntropy::statistics_size);
  module.attr("STATISTICS_PER_TOKEN") =
      ops::CrossEntropy::statistics_size(1, 0) - ops::CrossEntropy::statistics_size(0, 0);
  module.attr("STATISTICS_PER_CALL") = ops::CrossEntropy::statistics_size(0, 0);
}

}  // namespace oncejit::python
