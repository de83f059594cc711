// The training operations against their definitions in double, with gradients by finite differences. Options
// are off their defaults, so that a field which went astray changes the result.
#include <math.h>

#include "arrays.h"

static const double tolerance = 1e-4;

/// The derivative of `function(context)` by an element of one of its inputs.
static double slope(double (*function)(const void*), const void* context, const DLTensor* input, int index) {
  const double value = at(input, index), step = 1.0 / 4096;
  set(input, index, value + step);
  const double above = function(context);
  set(input, index, value - step);
  const double below = function(context);
  set(input, index, value);
  return (above - below) / (2 * step);
}

static void check_rotation(const oncejit_rope_arguments* rope, const DLTensor* in, const DLTensor* out,
                           int sign) {
  for (int i = 0; i < in->shape[1] * 3 * 8; ++i) {
    const int column = i % 8, angle = (int)at(rope->positions, i / 8 % 3) * 2 + column / 2;
    const double other = sign * (column % 2 ? at(in, i - 1) : -at(in, i + 1));
    CHECK_NEAR(at(out, i),
               column < 4 ? at(in, i) * at(rope->cos, angle) + other * at(rope->sin, angle) : at(in, i),
               tolerance);
  }
}

static void test_rope(oncejit_engine* engine) {
  const oncejit_rope_arguments rope = {.size = sizeof rope,
                                       .q = ARRAY(f32, 1, 2, 3, 8),
                                       .k = ARRAY(f32, 1, 1, 3, 8),
                                       .cos = ARRAY(f32, 5, 2),
                                       .sin = ARRAY(f32, 5, 2),
                                       .q_out = ARRAY(f32, 1, 2, 3, 8),
                                       .k_out = ARRAY(f32, 1, 1, 3, 8),
                                       .positions = INTEGERS(4, 0, 2),
                                       .interleaved = 1,
                                       .rotary_dim = 4};
  for (int sign = 1; sign >= -1; sign -= 2) {
    RUN((sign > 0 ? oncejit_rope_forward : oncejit_rope_backward)(engine, &rope, &message));
    check_rotation(&rope, rope.q, rope.q_out, sign);
    check_rotation(&rope, rope.k, rope.k_out, sign);
  }
}

static double normalized(const DLTensor* x, const DLTensor* weight, int index) {
  double squares = 0;
  for (int column = 0; column < 6; ++column) squares += pow(at(x, index / 6 * 6 + column), 2);
  return at(x, index) / sqrt(squares / 6 + 0.25) * (1 + at(weight, index % 6));
}

static double norm_loss(const void* context) {
  const oncejit_rms_norm_gradients* const norm = context;
  double loss = 0;
  for (int i = 0; i < 18; ++i)
    loss += normalized(norm->x, norm->weight, i) * at(norm->out_gradient, i) +
            at(norm->x, i) * at(norm->sum_gradient, i);
  return loss;
}

static void test_rms_norm(oncejit_engine* engine) {
  const oncejit_rms_norm_arguments norm = {.size = sizeof norm,
                                           .x = ARRAY(f32, 3, 6),
                                           .weight = ARRAY(f32, 6),
                                           .out = ARRAY(f32, 3, 6),
                                           .residual = ARRAY(f32, 3, 6),
                                           .sum = ARRAY(f32, 3, 6),
                                           .eps = 0.25F,
                                           .rounding = ONCEJIT_ROUNDING_GEMMA};
  RUN(oncejit_rms_norm_forward(engine, &norm, &message));
  for (int i = 0; i < 18; ++i) {
    CHECK_NEAR(at(norm.sum, i), at(norm.x, i) + at(norm.residual, i), 0);
    CHECK_NEAR(at(norm.out, i), normalized(norm.sum, norm.weight, i), tolerance);
  }

  int64_t workspace;
  CHECK_OK(oncejit_rms_norm_workspace_size(engine, norm.sum, NULL, &workspace, &message));
  const oncejit_rms_norm_gradients back = {.size = sizeof back,
                                           .x = norm.sum,
                                           .weight = norm.weight,
                                           .out_gradient = ARRAY(f32, 3, 6),
                                           .sum_gradient = ARRAY(f32, 3, 6),
                                           .x_gradient = ARRAY(f32, 3, 6),
                                           .weight_gradient = ARRAY(f32, 6),
                                           .workspace = ARRAY(f32, workspace),
                                           .eps = norm.eps,
                                           .rounding = norm.rounding};
  RUN(oncejit_rms_norm_backward(engine, &back, &message));
  for (int i = 0; i < 18; ++i)
    CHECK_NEAR(at(back.x_gradient, i), slope(norm_loss, &back, back.x, i), tolerance);
  for (int i = 0; i < 6; ++i)
    CHECK_NEAR(at(back.weight_gradient, i), slope(norm_loss, &back, back.weight, i), tolerance);
}

static double gelu(double x) { return x / 2 * (1 + erf(x / sqrt(2))); }

static double gated_loss(const void* context) {
  const oncejit_gated_gradients* const gated = context;
  double loss = 0;
  for (int i = 0; i < 10; ++i)
    loss += gelu(at(gated->gate, i)) * at(gated->up, 2 * i) * at(gated->out_gradient, i);
  return loss;
}

static void test_gated(oncejit_engine* engine) {
  DLTensor* const every_other = ARRAY(f32, 20);
  every_other->shape[0] = 10;
  every_other->strides = (int64_t[]){2};
  const oncejit_gated_arguments gated = {sizeof gated, ARRAY(f32, 10), every_other, ARRAY(f32, 10),
                                         ONCEJIT_GELU_ERF};
  const oncejit_gated_gradients back = {sizeof back,    gated.gate,     gated.up,        ARRAY(f32, 10),
                                        ARRAY(f32, 10), ARRAY(f32, 10), ONCEJIT_GELU_ERF};
  RUN(oncejit_gated_forward(engine, &gated, &message));
  RUN(oncejit_gated_backward(engine, &back, &message));
  for (int i = 0; i < 10; ++i) {
    CHECK_NEAR(at(gated.out, i), gelu(at(gated.gate, i)) * at(gated.up, 2 * i), tolerance);
    CHECK_NEAR(at(back.gate_gradient, i), slope(gated_loss, &back, back.gate, i), tolerance);
    CHECK_NEAR(at(back.up_gradient, i), slope(gated_loss, &back, back.up, 2 * i), tolerance);
  }
}

enum { tokens = 3, classes = 5, width = 4 };

static double token_loss(const double* logits, const oncejit_objective* objective, int token) {
  const int label = (int)at(objective->labels, token);
  if (label == (objective->ignore_index ? *objective->ignore_index : -100)) return 0;
  double capped[classes], sum = 0;
  for (int i = 0; i < classes; ++i) {
    capped[i] =
        objective->softcap != 0 ? objective->softcap * tanh(logits[i] / objective->softcap) : logits[i];
    sum += exp(capped[i]);
  }
  double loss = objective->z_loss * log(sum) * log(sum);
  for (int i = 0; i < classes; ++i) {
    const double share =
        (i == label) * (1.0 - objective->label_smoothing) + objective->label_smoothing / (double)classes;
    loss += share * (objective->class_weights ? at(objective->class_weights, i) : 1) * (log(sum) - capped[i]);
  }
  return loss;
}

static double summed_loss(const void* context) {
  const oncejit_cross_entropy_arguments* const entropy = context;
  double loss = 0, logits[classes];
  for (int token = 0; token < tokens; ++token) {
    for (int i = 0; i < classes; ++i) logits[i] = at(entropy->logits, token * classes + i);
    loss += token_loss(logits, entropy->objective, token);
  }
  return loss;
}

static DLTensor* new_statistics(void) {
  int64_t size;
  CHECK_OK(oncejit_cross_entropy_statistics_size(tokens, classes, &size, &message));
  return ARRAY(f32, size);
}

static void test_cross_entropy(oncejit_engine* engine) {
  const DLTensor* const weights = ARRAY(f32, classes);
  for (int i = 0; i < classes; ++i) set(weights, i, 0.5 + i);
  const oncejit_objective objective = {.size = sizeof objective,
                                       .labels = INTEGERS(4, 0, 2),
                                       .class_weights = weights,
                                       .ignore_index = &(int64_t){0},
                                       .reduction = ONCEJIT_REDUCTION_SUM,
                                       .label_smoothing = 0.25F,
                                       .softcap = 3};
  const oncejit_cross_entropy_arguments entropy = {sizeof entropy, ARRAY(f32, tokens, classes),
                                                   &objective,     new_statistics(),
                                                   ARRAY(f32, 1),  ARRAY(f32, tokens, classes)};
  RUN(oncejit_cross_entropy_forward(engine, &entropy, &message));
  CHECK_NEAR(at(entropy.loss, 0), summed_loss(&entropy), tolerance);
  set(entropy.loss, 0, 0.5);
  RUN(oncejit_cross_entropy_backward(engine, &entropy, &message));
  for (int i = 0; i < tokens * classes; ++i)
    CHECK_NEAR(at(entropy.logits_gradient, i), 0.5 * slope(summed_loss, &entropy, entropy.logits, i),
               tolerance);
}

static int64_t cell(const DLTensor* matrix, int row, int column) {
  return row * matrix->strides[0] + column * matrix->strides[1];
}

/// `user` counts the tokens of each kind of product.
static int32_t multiply(void* user, const oncejit_product* product) {
  int64_t* const done = (int64_t*)user + product->kind;
  CHECK(product->size == sizeof *product && product->first_token == *done);
  *done += product->tokens;
  from_device();
  for (int row = 0; row < product->out->shape[0]; ++row) {
    for (int column = 0; column < product->out->shape[1]; ++column) {
      double sum = product->accumulate ? at(product->out, cell(product->out, row, column)) : 0;
      for (int i = 0; i < product->left->shape[1]; ++i)
        sum += at(product->left, cell(product->left, row, i)) *
               at(product->right, cell(product->right, i, column));
      set(product->out, cell(product->out, row, column), sum);
    }
  }
  to_device();
  return 0;
}

static int32_t fail_to_multiply(void* user, const oncejit_product* product) {
  (void)user, (void)product;
  return 13;
}

static double linear_loss(const void* context) {
  const oncejit_linear_cross_entropy_arguments* const linear = context;
  double loss = 0;
  for (int token = 0; token < tokens; ++token) {
    double logits[classes] = {0};
    for (int i = 0; i < classes * width; ++i)
      logits[i / width] += at(linear->hidden, token * width + i % width) * at(linear->weight, i);
    loss += token_loss(logits, linear->objective, token) *
            (linear->loss_gradient ? at(linear->loss_gradient, token) : 1);
  }
  return loss;
}

static void test_linear_cross_entropy(oncejit_engine* engine, int32_t reduction) {
  const int reduced = reduction != ONCEJIT_REDUCTION_NONE;
  const oncejit_objective objective = {sizeof objective, INTEGERS(0, -100, 3), .reduction = reduction,
                                       .z_loss = 0.125F};
  int64_t done[3] = {0};
  oncejit_linear_cross_entropy_arguments linear = {.size = sizeof linear,
                                                   .hidden = ARRAY(f32, tokens, width),
                                                   .weight = ARRAY(f32, classes, width),
                                                   .objective = &objective,
                                                   .logits = ARRAY(f32, 2, classes),
                                                   .statistics = new_statistics(),
                                                   .loss = ARRAY(f32, reduced ? 1 : tokens),
                                                   .hidden_sums = ARRAY(f32, tokens, width),
                                                   .weight_sums = ARRAY(f32, classes, width),
                                                   .loss_gradient = reduced ? NULL : ARRAY(f32, tokens),
                                                   .multiply = multiply,
                                                   .user = done};
  RUN(oncejit_linear_cross_entropy_forward(engine, &linear, &message));
  CHECK(done[ONCEJIT_PRODUCT_LOGITS] == tokens && done[ONCEJIT_PRODUCT_WEIGHT_GRADIENT] == tokens);
  if (reduced) CHECK_NEAR(at(linear.loss, 0), linear_loss(&linear) / 2, tolerance);

  const DLTensor* const upstream = reduced ? ARRAY(f32, 1) : NULL;
  for (int of_weight = 0; of_weight < 2; ++of_weight) {
    const DLTensor* const input = of_weight ? linear.weight : linear.hidden;
    const oncejit_linear_gradient back = {sizeof back, of_weight ? linear.weight_sums : linear.hidden_sums,
                                          linear.statistics, upstream, ARRAY(f32, input->shape[0], width)};
    RUN(oncejit_linear_cross_entropy_backward(engine, &back, &message));
    for (int i = 0; i < input->shape[0] * width; ++i) {
      CHECK_NEAR(at(back.gradient, i),
                 (reduced ? at(upstream, 0) / 2 : 1) * slope(linear_loss, &linear, input, i), tolerance);
    }
  }
  linear.multiply = fail_to_multiply;
  CHECK_FAILS(oncejit_linear_cross_entropy_forward(engine, &linear, &message), ONCEJIT_CALLBACK_FAILED,
              "returned 13");
}

void test_training_operations(oncejit_engine* engine) {
  oncejit_kernel kernels[4];
  CHECK_OK(oncejit_rope_kernel(engine, f32, 8, 1, &kernels[0], &message));
  CHECK_OK(oncejit_rms_norm_kernel(engine, f32, f32, &kernels[1], &message));
  CHECK_OK(oncejit_gated_kernel(engine, f32, ONCEJIT_GELU_ERF, &kernels[2], &message));
  CHECK_OK(oncejit_cross_entropy_kernel(engine, f32, &kernels[3], &message));
  CHECK_OK(oncejit_warm(engine, &(oncejit_warm_options){sizeof(oncejit_warm_options), NULL, kernels, 4},
                        &message));
  const uint64_t compiles = counter(engine, "compiles");

  open_arrays(engine);
  test_rope(engine);
  test_rms_norm(engine);
  test_gated(engine);
  test_cross_entropy(engine);
  test_linear_cross_entropy(engine, ONCEJIT_REDUCTION_MEAN);
  test_linear_cross_entropy(engine, ONCEJIT_REDUCTION_NONE);
  close_arrays();
  CHECK(counter(engine, "compiles") == compiles);

  int64_t chunk;
  CHECK_OK(oncejit_linear_cross_entropy_chunk_tokens(1000000, &chunk, &message));
  CHECK(chunk > 1 && chunk < 1000000);
  CHECK_REFUSED(oncejit_linear_cross_entropy_chunk_tokens(-1, &chunk, &message), "tokens is -1");
}
