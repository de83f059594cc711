// The serving operations against their definitions in double, with every option in use.
#include <math.h>

#include "arrays.h"

enum { tokens = 3, heads = 2, head_dim = 64, page_size = 4, pages = 4, rotary_dim = 32 };
enum { table_width = 256 };  // wide enough to need a workspace

/// Within bf16's rounding of the result and of the values on the way to it.
#define CHECK_ROUNDED(value, wanted) CHECK_NEAR(value, wanted, 0.03 + fabs(wanted) / 64)

static double normalized(const DLTensor* x, const DLTensor* weight, int index) {
  double squares = 0;
  for (int i = 0; i < head_dim; ++i) squares += pow(at(x, index / head_dim * head_dim + i), 2);
  return at(x, index) / sqrt(squares / (double)head_dim + 0.5) * (1 + at(weight, index % head_dim));
}

static double rotated(const oncejit_decode_step_arguments* step, const DLTensor* x, const DLTensor* weight,
                      int token, int index) {
  const int column = index % head_dim, angle = ((int)at(step->positions, token) * rotary_dim + column) / 2;
  if (column >= rotary_dim) return normalized(x, weight, index);
  const double other = (column % 2 ? 1 : -1) * normalized(x, weight, index ^ 1);
  return normalized(x, weight, index) * at(step->cos, angle) + other * at(step->sin, angle);
}

static void test_decode_step(oncejit_engine* engine, const oncejit_paged_cache* cache) {
  const oncejit_decode_step_arguments step = {.size = sizeof step,
                                              .q = ARRAY(bf16, tokens, heads, head_dim),
                                              .k = ARRAY(bf16, tokens, 1, head_dim),
                                              .v = ARRAY(bf16, tokens, 1, head_dim),
                                              .q_weight = ARRAY(bf16, head_dim),
                                              .k_weight = ARRAY(bf16, head_dim),
                                              .cos = ARRAY(f32, 7, rotary_dim / 2),
                                              .sin = ARRAY(f32, 7, rotary_dim / 2),
                                              .positions = INTEGERS(5, 6, 2),
                                              .slots = INTEGERS(1, 2, 10),
                                              .cache = cache,
                                              .q_out = ARRAY(bf16, tokens, heads, head_dim),
                                              .eps = 0.5F,
                                              .rounding = ONCEJIT_ROUNDING_GEMMA,
                                              .interleaved = 1,
                                              .rotary_dim = rotary_dim};
  RUN(oncejit_decode_step_forward(engine, &step, &message));
  for (int i = 0; i < tokens * heads * head_dim; ++i)
    CHECK_ROUNDED(at(step.q_out, i), rotated(&step, step.q, step.q_weight, i / (heads * head_dim), i));
  for (int i = 0; i < tokens * head_dim; ++i) {
    const int stored = (int)at(step.slots, i / head_dim) * head_dim + i % head_dim;
    CHECK_ROUNDED(at(cache->k, stored) * at(cache->k_scale, 0),
                  rotated(&step, step.k, step.k_weight, i / head_dim, i));
    CHECK_NEAR(at(cache->v, stored) * at(cache->v_scale, 0), at(step.v, i), 0);
  }
}

static void check_attention(const oncejit_paged_attention_arguments* given, int sequence, int token,
                            int head) {
  const oncejit_paged_cache* const cache = given->cache;
  const int row = token * heads + head;
  const int last = (int)(at(given->seq_lens, sequence) - at(given->query_offsets, sequence + 1)) + token;
  double sum = exp(at(given->sinks, head)), weighted[head_dim] = {0};
  for (int position = last; position >= 0 && position > last - given->window; --position) {
    const int page = (int)at(given->block_table, sequence * table_width + position / page_size);
    const int stored = (page * page_size + position % page_size) * head_dim;
    double logit = 0;
    for (int i = 0; i < head_dim; ++i)
      logit +=
          at(given->q, row * head_dim + i) * at(cache->k, stored + i) * at(cache->k_scale, 0) * given->scale;
    const double weight = exp(given->softcap * tanh(logit / given->softcap));
    sum += weight;
    for (int i = 0; i < head_dim; ++i)
      weighted[i] += weight * at(cache->v, stored + i) * at(cache->v_scale, 0);
  }
  for (int i = 0; i < head_dim; ++i) CHECK_ROUNDED(at(given->out, row * head_dim + i), weighted[i] / sum);
  CHECK_NEAR(at(given->log_sum_exp, row), log(sum), 0.01);
}

static void test_paged_attention(oncejit_engine* engine, const oncejit_paged_cache* cache) {
  const DLTensor* const table = ARRAY(i32, 2, table_width);
  set(table, 0, 3), set(table, 1, 0), set(table, table_width, 2);
  DLTensor unplaced = *ARRAY(bf16, tokens, heads, head_dim);
  unplaced.data = NULL;
  oncejit_paged_attention_arguments attention = {.size = sizeof attention,
                                                 .q = &unplaced,
                                                 .cache = cache,
                                                 .block_table = table,
                                                 .seq_lens = INTEGERS(7, 3),
                                                 .query_offsets = INTEGERS(0, 2, 3),
                                                 .sinks = ARRAY(f32, heads),
                                                 .out = ARRAY(bf16, tokens, heads, head_dim),
                                                 .log_sum_exp = ARRAY(f32, tokens, heads),
                                                 .scale = 0.25F,
                                                 .softcap = 2,
                                                 .window = 5};
  int64_t workspace;
  CHECK_OK(oncejit_paged_attention_workspace_size(&attention, &workspace, &message));
  CHECK(workspace > 0);
  attention.workspace = ARRAY(f32, workspace);
  attention.q = ARRAY(bf16, tokens, heads, head_dim);
  RUN(oncejit_paged_attention_forward(engine, &attention, &message));
  for (int row = 0; row < tokens * heads; ++row)
    check_attention(&attention, row / heads / 2, row / heads, row % heads);
}

void test_serving_operations(oncejit_engine* engine) {
  oncejit_kernel kernels[2];
  CHECK_OK(oncejit_decode_step_kernel(engine, bf16, bf16, &kernels[0], &message));
  CHECK_OK(oncejit_paged_attention_kernel(engine, bf16, bf16, head_dim, &kernels[1], &message));
  CHECK_OK(oncejit_warm(engine, &(oncejit_warm_options){sizeof(oncejit_warm_options), NULL, kernels, 2},
                        &message));
  const uint64_t compiles = counter(engine, "compiles");

  open_arrays(engine);
  const oncejit_paged_cache cache = {sizeof cache, ARRAY(bf16, pages, page_size, 1, head_dim),
                                     ARRAY(bf16, pages, page_size, 1, head_dim), ARRAY(f32, 1),
                                     ARRAY(f32, 1)};
  set(cache.k_scale, 0, 0.5);
  set(cache.v_scale, 0, 2);
  test_decode_step(engine, &cache);
  test_paged_attention(engine, &cache);
  close_arrays();
  CHECK(counter(engine, "compiles") == compiles);
}
