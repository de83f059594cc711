#include <stdlib.h>
#include <string.h>

#include "arrays.h"

#define NO_ENGINE(function, ...) CHECK_REFUSED(function(NULL, __VA_ARGS__, &message), "engine is null")
#define NO_KERNEL(function, ...) \
  CHECK_REFUSED(function((oncejit_kernel){{0}}, __VA_ARGS__, &message), "kernel is null")
#define NO_ARGUMENTS(function) \
  (NO_ENGINE(function, NULL), CHECK_REFUSED(function(engine, NULL, &message), "arguments is null"))

static void a_null_handle_is_an_error(oncejit_engine* engine) {
  const oncejit_launch_options launch = {sizeof launch};
  oncejit_device_info device = {sizeof device};
  oncejit_template* loaded;
  oncejit_buffer* buffer;
  oncejit_kernel kernel = {{1, 1}};
  DLTensor view;
  char* text;
  int32_t small;
  int64_t number;
  uint64_t value;
  size_t count;
  CHECK_REFUSED(oncejit_engine_create(NULL, NULL, &message), "engine is null");
  NO_ENGINE(oncejit_device_count, &small);
  NO_ENGINE(oncejit_device_describe, 0, &device);
  NO_ENGINE(oncejit_synchronize, current_device, NULL);
  NO_ENGINE(oncejit_buffer_create, f32, 1, current_device, &buffer);
  NO_ENGINE(oncejit_load, "a.cu", NULL, &loaded);
  NO_ENGINE(oncejit_load_source, "a", "", NULL, &loaded);
  NO_ENGINE(oncejit_load_builtin, "rope", NULL, &loaded);
  NO_ENGINE(oncejit_warm, NULL);
  NO_ENGINE(oncejit_freeze, NULL);
  NO_ENGINE(oncejit_record, "a.json");
  NO_ENGINE(oncejit_counter, NULL, "compiles", &value);
  NO_ENGINE(oncejit_prometheus_text, &text);
  NO_ENGINE(oncejit_rms_norm_workspace_size, ARRAY(f32, 1), NULL, &number);
  NO_ENGINE(oncejit_cross_entropy_kernel, f32, &kernel);
  CHECK(!buffer && !loaded && !text && kernel.opaque[0] == 0);
  NO_KERNEL(oncejit_kernel_entry, "a", &kernel);
  NO_KERNEL(oncejit_kernel_integer, "a", &number);
  NO_KERNEL(oncejit_prepare, current_device, NULL);
  NO_KERNEL(oncejit_try_prepare, current_device, NULL, &small);
  NO_KERNEL(oncejit_launch, &launch, NULL, 0);
  NO_ARGUMENTS(oncejit_rope_forward);
  NO_ARGUMENTS(oncejit_rope_backward);
  NO_ARGUMENTS(oncejit_rms_norm_forward);
  NO_ARGUMENTS(oncejit_rms_norm_backward);
  NO_ARGUMENTS(oncejit_gated_forward);
  NO_ARGUMENTS(oncejit_gated_backward);
  NO_ARGUMENTS(oncejit_cross_entropy_forward);
  NO_ARGUMENTS(oncejit_cross_entropy_backward);
  NO_ARGUMENTS(oncejit_linear_cross_entropy_forward);
  NO_ARGUMENTS(oncejit_linear_cross_entropy_backward);
  NO_ARGUMENTS(oncejit_paged_attention_forward);
  NO_ARGUMENTS(oncejit_decode_step_forward);
  CHECK_REFUSED(oncejit_specialize(NULL, NULL, 0, &kernel, &message), "template is null");
  CHECK_REFUSED(oncejit_specializations(NULL, NULL, 0, NULL, 0, &count, &message), "template is null");
  CHECK_REFUSED(oncejit_buffer_view(NULL, &view, &message), "buffer is null");
  CHECK_REFUSED(oncejit_buffer_write(NULL, 0, &small, 4, &message), "buffer is null");
  CHECK_REFUSED(oncejit_buffer_read(NULL, 0, &small, 4, &message), "buffer is null");
  CHECK_REFUSED(oncejit_load(engine, NULL, NULL, &loaded, &message), "file is null");
  CHECK_REFUSED(oncejit_device_describe(engine, 0, NULL, &message), "info is null");
  CHECK_REFUSED(oncejit_paged_attention_workspace_size(NULL, &number, &message), "arguments is null");
  const oncejit_decode_step_arguments step = {sizeof step};
  CHECK_REFUSED(oncejit_decode_step_forward(engine, &step, &message), "cache is null");
  CHECK(oncejit_freeze(NULL, NULL, NULL) == ONCEJIT_INVALID_ARGUMENT);
  oncejit_engine_destroy(NULL);
  oncejit_buffer_destroy(NULL);
  oncejit_text_free(NULL);
}

static void structs_of_older_and_newer_releases_work(oncejit_engine* engine) {
  // The older ones end where their memory does, so that a sanitizer sees a step past them.
  const oncejit_options options = {offsetof(oncejit_options, log_level), .cache_dir = "", .emulate = 64};
  oncejit_options* const older = memcpy(malloc(options.size), &options, options.size);
  const size_t info_size = offsetof(oncejit_device_info, warp_size);
  oncejit_device_info* const older_info = memcpy(malloc(info_size), &info_size, sizeof info_size);
  oncejit_engine* made;
  CHECK_OK(oncejit_engine_create(older, &made, &message));
  CHECK_OK(oncejit_device_describe(made, -1, older_info, &message));
  CHECK(strcmp((char*)older_info + offsetof(oncejit_device_info, target), "emu64") == 0);
  oncejit_engine_destroy(made);
  free(older);
  free(older_info);

  struct {
    oncejit_options known;
    int64_t added;
  } newer = {test_options(), 0};
  newer.known.size = sizeof newer;
  CHECK_OK(oncejit_engine_create(&newer.known, &made, &message));
  oncejit_engine_destroy(made);
  newer.added = 1;
  CHECK_REFUSED(oncejit_engine_create(&newer.known, &made, &message), "load a newer library");
  newer.known.size = 0;
  CHECK_REFUSED(oncejit_engine_create(&newer.known, &made, &message), "options.size is 0");
  newer.known.size = sizeof(void*);
  CHECK_REFUSED(oncejit_engine_create(&newer.known, &made, &message), "sizeof of the struct");

  struct {
    oncejit_device_info known;
    int64_t added;
  } newer_info = {{sizeof newer_info}, -1};
  CHECK_OK(oncejit_device_describe(engine, 0, &newer_info.known, &message));
  CHECK(newer_info.known.size == sizeof newer_info && newer_info.known.warp_size > 0 &&
        newer_info.added == 0);
}

#define CHECK_OPTION_REFUSED(field, words)                                                                  \
  CHECK_REFUSED(oncejit_engine_create(&(oncejit_options){sizeof(oncejit_options), field}, &made, &message), \
                words)

static void each_kind_of_failure_has_its_status(oncejit_engine* engine) {
  oncejit_engine* made;
  CHECK_OPTION_REFUSED(.emulate = 16, "32 or 64");
  CHECK_OPTION_REFUSED(.strict = 2, "strict is 2");
  CHECK_OPTION_REFUSED(.cache_shared = 2, "cache_shared is 2");
  CHECK_OPTION_REFUSED(.tuned = 2, "tuned is 2");
  CHECK_OPTION_REFUSED(.read_only_cache_count = 1, "read_only_caches is null");
  CHECK_OPTION_REFUSED(.remote = "redis://127.0.0.1:1", "ONCEJIT_REMOTE_SECRET");
  CHECK_OPTION_REFUSED(.remote_timeout = "soon", "'soon'");
  CHECK_OPTION_REFUSED(.log_level = 9, "log_level is 9");
  CHECK_OPTION_REFUSED(.lock_timeout_ms = -5, "lock_timeout_ms is -5");
  CHECK_OPTION_REFUSED(.cache_max_size = "plenty", "'plenty' is not a size");

  oncejit_template* loaded;
  oncejit_kernel kernel;
  uint64_t value;
  CHECK_FAILS(oncejit_load(engine, "absent.cu", NULL, &loaded, &message), ONCEJIT_IO_FAILED, "absent.cu");
  CHECK_FAILS(
      oncejit_load_source(engine, "a", "#pragma oncejit specialize seq_len: 1 2", NULL, &loaded, &message),
      ONCEJIT_INVALID_TEMPLATE, "seq_len");
  CHECK_OK(oncejit_load_source(engine, "a", "#pragma oncejit kernel a\n__global__ void a() { misspelt(); }",
                               NULL, &loaded, &message));
  CHECK_REFUSED(oncejit_specialize(loaded, &(oncejit_setting){NULL}, 1, &kernel, &message), "name is null");
  CHECK_OK(oncejit_specialize(loaded, NULL, 0, &kernel, &message));
  CHECK_FAILS(oncejit_prepare(kernel, current_device, NULL, &message), ONCEJIT_COMPILE_FAILED, "misspelt");
  CHECK_REFUSED(oncejit_counter(engine, NULL, "compile", &value, &message), "there are: launches");
  CHECK_REFUSED(oncejit_synchronize(engine, (DLDevice){kDLVulkan, 0}, NULL, &message), "of type 7");

  oncejit_options options = test_options();
  options.nvrtc = "/absent/libnvrtc.so";
  made = new_engine(options);
  kernel = scale_kernel(made, "false");
  oncejit_warm_options warm = {sizeof warm};
  CHECK_REFUSED(oncejit_warm(made, &warm, &message), "nothing to warm");
  warm = (oncejit_warm_options){sizeof warm, NULL, &kernel, 1, (const char*[]){"sm_90"}, 1};
  CHECK_FAILS(oncejit_warm(made, &warm, &message), ONCEJIT_UNAVAILABLE, "/absent/libnvrtc.so");
  oncejit_engine_destroy(made);
  CHECK(strcmp(oncejit_status_name(ONCEJIT_FROZEN), "frozen") == 0);
  CHECK(strcmp(oncejit_status_name(-1), "unknown") == 0 && strchr(oncejit_version(), '.'));
}

static void a_launch_is_checked_against_the_kernel(oncejit_engine* engine) {
  const oncejit_kernel kernel = scale_kernel(engine, "false");
  const DLTensor* const values = ARRAY(f32, 4);
  DLTensor elsewhere = *values;
  elsewhere.device = (DLDevice){kDLROCM, 3};
  oncejit_launch_options launch = {sizeof launch, {1, 1, 1}, {64, 1, 1}};
  const struct {
    int index;
    oncejit_argument argument;
    const char* words;
  } mistakes[] = {{0, {ONCEJIT_TENSOR, .address = ARRAY(i32, 4)}, "argument 1 is i32*"},
                  {0, {ONCEJIT_CONST_POINTER, f32, .address = values->data}, "may write to it"},
                  {0, {ONCEJIT_TENSOR}, "argument 1 is a null tensor"},
                  {1, {ONCEJIT_TENSOR, .address = &elsewhere}, "argument 2 is on another device"},
                  {2, {0}, "argument 3 has the kind 0"},
                  {2, {ONCEJIT_STRUCT, .integer = 4}, "argument 3 is a struct, so it needs an address"},
                  {3, {ONCEJIT_REAL, .real = 4}, "argument 4 is f64"},
                  {3, {ONCEJIT_INTEGER, .integer = INT64_MAX}, "which i32 cannot hold"}};
  const oncejit_argument right[] = {{ONCEJIT_TENSOR, .address = values},
                                    {ONCEJIT_TENSOR, .address = values},
                                    {ONCEJIT_REAL, .real = 1},
                                    {ONCEJIT_INTEGER, .integer = 4}};
  for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; ++i) {
    oncejit_argument arguments[4];
    memcpy(arguments, right, sizeof right);
    arguments[mistakes[i].index] = mistakes[i].argument;
    CHECK_REFUSED(oncejit_launch(kernel, &launch, arguments, 4, &message), mistakes[i].words);
  }
  CHECK_REFUSED(oncejit_launch(kernel, &launch, right, 3, &message), "takes 4 arguments");
  CHECK_REFUSED(oncejit_launch(kernel, &launch, right, 1000, &message), "the limit is 256");
  CHECK_REFUSED(oncejit_launch(kernel, &launch, NULL, 4, &message), "arguments is null");
  CHECK(counter(engine, "launches") == 0);
  CHECK_OK(oncejit_launch(kernel, &launch, right, 4, &message));
  launch.shared_bytes = 1 << 20;
  CHECK_FAILS(oncejit_launch(kernel, &launch, right, 4, &message), ONCEJIT_DEVICE_FAILED, "shared memory");
  launch.cluster[0] = 2;
  CHECK_REFUSED(oncejit_launch(kernel, &launch, right, 4, &message), "the cluster is 2 x 0 x 0");
}

#define CHECK_TENSOR_REFUSED(change, words) \
  (up = *gate, up.change, CHECK_REFUSED(oncejit_gated_forward(engine, &gated, &message), words))

static void a_wrong_tensor_is_named(oncejit_engine* engine) {
  const DLTensor* const gate = ARRAY(f32, 2, 4);
  DLTensor up;
  oncejit_gated_arguments gated = {sizeof gated, gate, &up, gate};
  CHECK_TENSOR_REFUSED(ndim = 7, "up has 7 dimensions");
  CHECK_TENSOR_REFUSED(ndim = -1, "up has -1 dimensions");
  CHECK_TENSOR_REFUSED(shape = NULL, "up has a null shape");
  CHECK_TENSOR_REFUSED(shape = ((int64_t[]){2, -4}), "up has an impossible shape");
  CHECK_TENSOR_REFUSED(shape = ((int64_t[]){INT64_MAX, 4}), "up has an impossible shape");
  CHECK_TENSOR_REFUSED(dtype.lanes = 4, "up has the dtype (code 2, bits 32, lanes 4)");
  CHECK_TENSOR_REFUSED(device.device_type = (DLDeviceType)17, "up is not on a CUDA or ROCm device");
  CHECK_TENSOR_REFUSED(data = NULL, "up has no memory");
  CHECK_TENSOR_REFUSED(dtype = bf16, "up is bf16[2, 4], but must be like gate");
  gated.activation = 3;
  CHECK_TENSOR_REFUSED(ndim = 2, "activation is 3");
}

void test_refusals(void) {
  oncejit_engine* const engine = new_engine(test_options());
  open_arrays(engine);
  a_null_handle_is_an_error(engine);
  structs_of_older_and_newer_releases_work(engine);
  each_kind_of_failure_has_its_status(engine);
  a_launch_is_checked_against_the_kernel(engine);
  a_wrong_tensor_is_named(engine);
  close_arrays();
  oncejit_engine_destroy(engine);
}
