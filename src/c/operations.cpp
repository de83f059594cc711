// The built-in operations. They check their own tensors, so this only converts.
#include "c/handles.hpp"

using namespace oncejit;
using namespace oncejit::c;

/// A tensor of the struct `given`, named in refusals as its field is.
#define TENSOR(field) tensor_of(given.field, #field)

namespace {

static_assert(static_cast<int>(ops::Rounding::fp32) == ONCEJIT_ROUNDING_FP32 &&
              static_cast<int>(ops::Activation::gelu_tanh) == ONCEJIT_GELU_TANH &&
              static_cast<int>(ops::Reduction::sum) == ONCEJIT_REDUCTION_SUM &&
              static_cast<int>(ops::Product::Kind::hidden_gradient) == ONCEJIT_PRODUCT_HIDDEN_GRADIENT);

ops::Tensor tensor_of(const DLTensor* given, std::string_view name) {
  return given != nullptr ? tensor_from_dlpack(*given, name) : ops::Tensor();
}

/// For a question about sizes, which may be asked before the tensor has memory.
ops::Tensor shape_of(const DLTensor* given, std::string_view name) {
  if (given == nullptr) return {};
  DLTensor placed = *given;
  placed.data = &placed;
  ops::Tensor tensor = tensor_from_dlpack(placed, name);
  tensor.data = nullptr;
  return tensor;
}

template <class T>
std::optional<T> unless_zero(T value) {
  return value != 0 ? std::optional(value) : std::nullopt;
}

ops::Rounding rounding_of(std::int64_t value) { return choice_of(value, ops::Rounding::gemma, "rounding"); }

ops::Activation activation_of(std::int64_t value) {
  return choice_of(value, ops::Activation::gelu_erf, "activation");
}

std::int64_t checked_count(std::int64_t count, std::string_view name) {
  if (count < 0 || count > INT32_MAX)
    base::fail(Errc::invalid_argument, "{} is {}, but must be 0 to {}", name, count, INT32_MAX);
  return count;
}

ops::RopeArguments converted(const oncejit_rope_arguments& given) {
  return {.q = TENSOR(q),
          .k = TENSOR(k),
          .cos = TENSOR(cos),
          .sin = TENSOR(sin),
          .q_out = TENSOR(q_out),
          .k_out = TENSOR(k_out),
          .positions = TENSOR(positions),
          .interleaved = given.interleaved != 0,
          .rotary_dim = unless_zero(given.rotary_dim),
          .stream = given.stream};
}

ops::RmsNormArguments converted(const oncejit_rms_norm_arguments& given) {
  return {.x = TENSOR(x),
          .weight = TENSOR(weight),
          .out = TENSOR(out),
          .residual = TENSOR(residual),
          .sum = TENSOR(sum),
          .eps = given.eps,
          .rounding = rounding_of(given.rounding),
          .stream = given.stream};
}

ops::RmsNormGradients converted(const oncejit_rms_norm_gradients& given) {
  return {.x = TENSOR(x),
          .weight = TENSOR(weight),
          .out_gradient = TENSOR(out_gradient),
          .sum_gradient = TENSOR(sum_gradient),
          .x_gradient = TENSOR(x_gradient),
          .weight_gradient = TENSOR(weight_gradient),
          .workspace = TENSOR(workspace),
          .eps = given.eps,
          .rounding = rounding_of(given.rounding),
          .stream = given.stream};
}

ops::GatedArguments converted(const oncejit_gated_arguments& given) {
  return {.gate = TENSOR(gate),
          .up = TENSOR(up),
          .out = TENSOR(out),
          .activation = activation_of(given.activation),
          .stream = given.stream};
}

ops::GatedGradients converted(const oncejit_gated_gradients& given) {
  return {.gate = TENSOR(gate),
          .up = TENSOR(up),
          .out_gradient = TENSOR(out_gradient),
          .gate_gradient = TENSOR(gate_gradient),
          .up_gradient = TENSOR(up_gradient),
          .activation = activation_of(given.activation),
          .stream = given.stream};
}

ops::Objective converted(const oncejit_objective& given) {
  ops::Objective objective{.labels = TENSOR(labels),
                           .class_weights = TENSOR(class_weights),
                           .reduction = choice_of(given.reduction, ops::Reduction::none, "reduction"),
                           .label_smoothing = given.label_smoothing,
                           .softcap = unless_zero(given.softcap),
                           .z_loss = given.z_loss};
  if (given.ignore_index != nullptr) objective.ignore_index = *given.ignore_index;
  return objective;
}

ops::CrossEntropyArguments converted(const oncejit_cross_entropy_arguments& given) {
  return {.logits = TENSOR(logits),
          .objective = converted(read_struct(given.objective, "objective")),
          .statistics = TENSOR(statistics),
          .loss = TENSOR(loss),
          .logits_gradient = TENSOR(logits_gradient),
          .stream = given.stream};
}

void multiply(const oncejit_linear_cross_entropy_arguments& caller, ops::Product product) {
  const DLDevice device = caller.hidden->device;
  const DLTensor left = to_dlpack(product.left, device);
  const DLTensor right = to_dlpack(product.right, device);
  const DLTensor out = to_dlpack(product.out, device);
  const oncejit_product asked{.size = sizeof asked,
                              .left = &left,
                              .right = &right,
                              .out = &out,
                              .kind = static_cast<std::int32_t>(product.kind),
                              .accumulate = product.accumulate ? 1 : 0,
                              .first_token = product.first_token,
                              .tokens = product.tokens,
                              .stream = caller.stream};
  if (const std::int32_t answer = caller.multiply(caller.user, &asked); answer != 0)
    throw CallbackFailure(base::format("linear_cross_entropy: the multiply callback returned {}", answer));
}

/// The result refers to `given`.
ops::LinearCrossEntropyArguments converted(const oncejit_linear_cross_entropy_arguments& given) {
  if (given.multiply == nullptr) refuse_null("multiply");
  return {.hidden = TENSOR(hidden),
          .weight = TENSOR(weight),
          .objective = converted(read_struct(given.objective, "objective")),
          .logits = TENSOR(logits),
          .statistics = TENSOR(statistics),
          .loss = TENSOR(loss),
          .hidden_sums = TENSOR(hidden_sums),
          .weight_sums = TENSOR(weight_sums),
          .loss_gradient = TENSOR(loss_gradient),
          .multiply = [&given](const ops::Product& product) { multiply(given, product); },
          .stream = given.stream};
}

ops::LinearGradient converted(const oncejit_linear_gradient& given) {
  return {.sums = TENSOR(sums),
          .statistics = TENSOR(statistics),
          .loss_gradient = TENSOR(loss_gradient),
          .gradient = TENSOR(gradient),
          .stream = given.stream};
}

ops::PagedCache converted(const oncejit_paged_cache& given) {
  return {.k = tensor_of(given.k, "cache.k"),
          .v = tensor_of(given.v, "cache.v"),
          .k_scale = TENSOR(k_scale),
          .v_scale = TENSOR(v_scale)};
}

ops::PagedAttentionArguments converted(const oncejit_paged_attention_arguments& given) {
  return {.q = TENSOR(q),
          .cache = converted(read_struct(given.cache, "cache")),
          .block_table = TENSOR(block_table),
          .seq_lens = TENSOR(seq_lens),
          .query_offsets = TENSOR(query_offsets),
          .sinks = TENSOR(sinks),
          .out = TENSOR(out),
          .log_sum_exp = TENSOR(log_sum_exp),
          .workspace = TENSOR(workspace),
          .scale = unless_zero(given.scale),
          .window = unless_zero(given.window),
          .softcap = unless_zero(given.softcap),
          .stream = given.stream};
}

ops::DecodeStepArguments converted(const oncejit_decode_step_arguments& given) {
  return {.q = TENSOR(q),
          .k = TENSOR(k),
          .v = TENSOR(v),
          .q_weight = TENSOR(q_weight),
          .k_weight = TENSOR(k_weight),
          .cos = TENSOR(cos),
          .sin = TENSOR(sin),
          .positions = TENSOR(positions),
          .slots = TENSOR(slots),
          .cache = converted(read_struct(given.cache, "cache")),
          .q_out = TENSOR(q_out),
          .eps = given.eps,
          .rounding = rounding_of(given.rounding),
          .interleaved = given.interleaved != 0,
          .rotary_dim = unless_zero(given.rotary_dim),
          .stream = given.stream};
}

template <class Operation, class Arguments, class Given>
oncejit_status run(void (Operation::*pass)(const Arguments&) const, oncejit_engine* engine,
                   const Given* arguments, char** message) {
  return guarded(message, [&] {
    const Operation& operation = operation_of<Operation>(engine);
    const Given given = read_struct(arguments, "arguments");
    (operation.*pass)(converted(given));
  });
}

template <class Operation, class Pick>
oncejit_status pick_kernel(oncejit_engine* engine, oncejit_kernel* kernel, char** message, const Pick& pick) {
  return guarded(message, [&] {
    auto& found = result(kernel, "kernel");
    found = handle_of(pick(operation_of<Operation>(engine)));
  });
}

template <class Count>
oncejit_status give_count(int64_t* place, std::string_view name, char** message, const Count& count) {
  return guarded(message, [&] {
    auto& found = result(place, name);
    found = count();
  });
}

}  // namespace

oncejit_status oncejit_rope_forward(oncejit_engine* engine, const oncejit_rope_arguments* arguments,
                                    char** message) {
  return run(&ops::Rope::forward, engine, arguments, message);
}

oncejit_status oncejit_rope_backward(oncejit_engine* engine, const oncejit_rope_arguments* arguments,
                                     char** message) {
  return run(&ops::Rope::backward, engine, arguments, message);
}

oncejit_status oncejit_rope_kernel(oncejit_engine* engine, DLDataType dtype, int64_t head_dim,
                                   int32_t interleaved, oncejit_kernel* kernel, char** message) {
  return pick_kernel<ops::Rope>(engine, kernel, message, [&](const auto& rope) {
    return rope.kernel(dtype_of(dtype, "dtype"), head_dim, interleaved != 0);
  });
}

oncejit_status oncejit_rms_norm_forward(oncejit_engine* engine, const oncejit_rms_norm_arguments* arguments,
                                        char** message) {
  return run(&ops::RmsNorm::forward, engine, arguments, message);
}

oncejit_status oncejit_rms_norm_backward(oncejit_engine* engine, const oncejit_rms_norm_gradients* arguments,
                                         char** message) {
  return run(&ops::RmsNorm::backward, engine, arguments, message);
}

oncejit_status oncejit_rms_norm_workspace_size(oncejit_engine* engine, const DLTensor* x, void* stream,
                                               int64_t* elements, char** message) {
  return give_count(elements, "elements", message, [&] {
    return operation_of<ops::RmsNorm>(engine).workspace_size(shape_of(x, "x"), stream);
  });
}

oncejit_status oncejit_rms_norm_kernel(oncejit_engine* engine, DLDataType dtype, DLDataType weight_dtype,
                                       oncejit_kernel* kernel, char** message) {
  return pick_kernel<ops::RmsNorm>(engine, kernel, message, [&](const auto& norm) {
    return norm.kernel(dtype_of(dtype, "dtype"), dtype_of(weight_dtype, "weight_dtype"));
  });
}

oncejit_status oncejit_gated_forward(oncejit_engine* engine, const oncejit_gated_arguments* arguments,
                                     char** message) {
  return run(&ops::Gated::forward, engine, arguments, message);
}

oncejit_status oncejit_gated_backward(oncejit_engine* engine, const oncejit_gated_gradients* arguments,
                                      char** message) {
  return run(&ops::Gated::backward, engine, arguments, message);
}

oncejit_status oncejit_gated_kernel(oncejit_engine* engine, DLDataType dtype, int64_t activation,
                                    oncejit_kernel* kernel, char** message) {
  return pick_kernel<ops::Gated>(engine, kernel, message, [&](const auto& gated) {
    return gated.kernel(dtype_of(dtype, "dtype"), activation_of(activation));
  });
}

oncejit_status oncejit_cross_entropy_forward(oncejit_engine* engine,
                                             const oncejit_cross_entropy_arguments* arguments,
                                             char** message) {
  return run(&ops::CrossEntropy::forward, engine, arguments, message);
}

oncejit_status oncejit_cross_entropy_backward(oncejit_engine* engine,
                                              const oncejit_cross_entropy_arguments* arguments,
                                              char** message) {
  return run(&ops::CrossEntropy::backward, engine, arguments, message);
}

oncejit_status oncejit_cross_entropy_statistics_size(int64_t tokens, int64_t classes, int64_t* elements,
                                                     char** message) {
  return give_count(elements, "elements", message, [&] {
    return ops::CrossEntropy::statistics_size(checked_count(tokens, "tokens"),
                                              checked_count(classes, "classes"));
  });
}

oncejit_status oncejit_cross_entropy_kernel(oncejit_engine* engine, DLDataType dtype, oncejit_kernel* kernel,
                                            char** message) {
  return pick_kernel<ops::CrossEntropy>(
      engine, kernel, message, [&](const auto& loss) { return loss.kernel(dtype_of(dtype, "dtype")); });
}

oncejit_status oncejit_linear_cross_entropy_forward(oncejit_engine* engine,
                                                    const oncejit_linear_cross_entropy_arguments* arguments,
                                                    char** message) {
  return run(&ops::LinearCrossEntropy::forward, engine, arguments, message);
}

oncejit_status oncejit_linear_cross_entropy_backward(oncejit_engine* engine,
                                                     const oncejit_linear_gradient* arguments,
                                                     char** message) {
  return run(&ops::LinearCrossEntropy::backward, engine, arguments, message);
}

oncejit_status oncejit_linear_cross_entropy_chunk_tokens(int64_t tokens, int64_t* chunk, char** message) {
  return give_count(chunk, "chunk", message,
                    [&] { return ops::LinearCrossEntropy::chunk_tokens(checked_count(tokens, "tokens")); });
}

oncejit_status oncejit_paged_attention_forward(oncejit_engine* engine,
                                               const oncejit_paged_attention_arguments* arguments,
                                               char** message) {
  return run(&ops::PagedAttention::forward, engine, arguments, message);
}

oncejit_status oncejit_paged_attention_workspace_size(const oncejit_paged_attention_arguments* arguments,
                                                      int64_t* elements, char** message) {
  return give_count(elements, "elements", message, [&] {
    const auto given = read_struct(arguments, "arguments");
    const auto cache = read_struct(given.cache, "cache");
    return ops::PagedAttention::workspace_size(
        {.q = shape_of(given.q, "q"),
         .cache = {.k = shape_of(cache.k, "cache.k"),
                   .v = shape_of(cache.v, "cache.v"),
                   .k_scale = shape_of(cache.k_scale, "k_scale"),
                   .v_scale = shape_of(cache.v_scale, "v_scale")},
         .block_table = shape_of(given.block_table, "block_table"),
         .query_offsets = shape_of(given.query_offsets, "query_offsets")});
  });
}

oncejit_status oncejit_paged_attention_kernel(oncejit_engine* engine, DLDataType dtype,
                                              DLDataType cache_dtype, int64_t head_dim,
                                              oncejit_kernel* kernel, char** message) {
  return pick_kernel<ops::PagedAttention>(engine, kernel, message, [&](const auto& attention) {
    return attention.kernel(dtype_of(dtype, "dtype"), dtype_of(cache_dtype, "cache_dtype"), head_dim);
  });
}

oncejit_status oncejit_decode_step_forward(oncejit_engine* engine,
                                           const oncejit_decode_step_arguments* arguments, char** message) {
  return run(&ops::DecodeStep::forward, engine, arguments, message);
}

oncejit_status oncejit_decode_step_kernel(oncejit_engine* engine, DLDataType dtype, DLDataType cache_dtype,
                                          oncejit_kernel* kernel, char** message) {
  return pick_kernel<ops::DecodeStep>(engine, kernel, message, [&](const auto& step) {
    return step.kernel(dtype_of(dtype, "dtype"), dtype_of(cache_dtype, "cache_dtype"));
  });
}
