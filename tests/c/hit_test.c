// A hit allocates nothing. Counting takes glibc, and an allocator that no sanitizer has replaced.
#include <stdlib.h>

#include "arrays.h"

#if defined(SANITIZED) || !defined(__GLIBC__)

void test_hits(oncejit_engine* engine) { (void)engine; }

#else

static __thread int allocations;

// C++'s `new` comes here too.
void* __libc_malloc(size_t size);
void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

/// The emulator itself allocates, so there are no tokens. That leaves all of the way up to the device's
/// launch.
static int allocations_of_each_call(oncejit_engine* engine, oncejit_template* scale) {
  const DLTensor* const rows = ARRAY(f32, 0, 8);
  const DLTensor* const heads = ARRAY(f32, 1, 2, 0, 8);
  const DLTensor* const q = ARRAY(bf16, 0, 1, 64);
  const DLTensor* const none = ARRAY(i32, 0);
  const oncejit_setting settings[] = {{"T", "f32"}, {"negate", "true"}, {"block_size", NULL, 32}};
  const oncejit_launch_options launch = {sizeof launch, {0, 1, 1}, {32, 1, 1}};
  const oncejit_argument arguments[] = {
      {ONCEJIT_TENSOR, .address = rows}, {ONCEJIT_CONST_POINTER, f32}, {ONCEJIT_REAL}, {ONCEJIT_INTEGER}};
  const oncejit_rope_arguments rope = {sizeof rope, heads, NULL, rows, rows, heads, .interleaved = 1};
  const oncejit_rms_norm_arguments norm = {sizeof norm, rows, NULL, rows};
  const oncejit_gated_arguments gated = {sizeof gated, rows, rows, rows, ONCEJIT_GELU_ERF};
  const oncejit_paged_cache cache = {sizeof cache, ARRAY(bf16, 1, 4, 1, 64), ARRAY(bf16, 1, 4, 1, 64)};
  const oncejit_decode_step_arguments step = {
      sizeof step, q, q, q, NULL, NULL, ARRAY(f32, 1, 64), ARRAY(f32, 1, 64), none, none, &cache, q};
  oncejit_paged_attention_arguments attention = {sizeof attention, q,    &cache,
                                                 ARRAY(i32, 0, 1), none, .out = q};
  int64_t workspace;
  oncejit_kernel kernel;

  const int before = allocations;
  CHECK_OK(oncejit_specialize(scale, settings, 3, &kernel, &message));
  CHECK_OK(oncejit_kernel_entry(kernel, "scale", &kernel, &message));
  CHECK_OK(oncejit_prepare(kernel, current_device, NULL, &message));
  CHECK_OK(oncejit_launch(kernel, &launch, arguments, 4, &message));
  CHECK_OK(oncejit_rope_forward(engine, &rope, &message));
  CHECK_OK(oncejit_rms_norm_forward(engine, &norm, &message));
  CHECK_OK(oncejit_gated_forward(engine, &gated, &message));
  CHECK_OK(oncejit_decode_step_forward(engine, &step, &message));
  CHECK_OK(oncejit_paged_attention_workspace_size(&attention, &workspace, &message));
  attention.workspace = ARRAY(f32, workspace);
  CHECK_OK(oncejit_paged_attention_forward(engine, &attention, &message));
  return allocations - before;
}

void test_hits(oncejit_engine* engine) {
  oncejit_template* scale;
  CHECK_OK(oncejit_load_source(engine, "scale", scale_source, NULL, &scale, &message));
  open_arrays(engine);
  CHECK(allocations_of_each_call(engine, scale) > 0);
  CHECK(allocations_of_each_call(engine, scale) == 0);
  close_arrays();
}

#endif
