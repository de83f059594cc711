#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "arrays.h"

static void write_file(const char* name, const char* text) {
  FILE* const file = fopen(name, "w");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void check_scaling(oncejit_kernel kernel, int count, double sign) {
  const DLTensor* const in = ARRAY(f32, count);
  const DLTensor* const out = ARRAY(f32, count);
  int64_t block;
  CHECK_OK(oncejit_kernel_integer(kernel, "block_size", &block, &message));
  const oncejit_launch_options launch = {sizeof launch, {(count + block - 1) / block, 1, 1}, {block, 1, 1}};
  const oncejit_argument arguments[] = {
      {ONCEJIT_TENSOR, .address = out},
      {ONCEJIT_CONST_POINTER, f32, .address = (char*)in->data + in->byte_offset},
      {ONCEJIT_REAL, .real = 1.5},
      {ONCEJIT_INTEGER, .integer = count}};
  RUN(oncejit_launch(kernel, &launch, arguments, 4, &message));
  for (int i = 0; i < count; ++i) CHECK_NEAR(at(out, i), sign * 1.5 * at(in, i), 0);
}

typedef struct {
  int compiled;
  int logged;
} Heard;

static void hear_event(void* user, const oncejit_event* event) {
  if (strcmp(event->kind, "compiled") != 0) return;
  ++((Heard*)user)->compiled;
  CHECK(event->size == sizeof *event && event->nanoseconds > 0 && strstr(event->message, event->target));
  CHECK(strcmp(event->template_name, "scale") == 0 && strcmp(event->reason, "first_use") == 0);
  CHECK(strcmp(event->settings, "T=f32 negate=false block_size=64") == 0);
}

static void hear_line(void* user, int32_t level, const char* line) {
  ((Heard*)user)->logged += level == ONCEJIT_LOG_INFO && strstr(line, "scale");
}

static void a_new_shape_does_not_compile(void) {
  Heard heard = {0};
  oncejit_options options = test_options();
  options.on_event = hear_event;
  options.log_sink = hear_line;
  options.log_level = ONCEJIT_LOG_INFO;
  options.user = &heard;
  oncejit_engine* const engine = new_engine(options);
  open_arrays(engine);
  for (int count = 1; count < 300; count *= 4) check_scaling(scale_kernel(engine, "false"), count, 1);
  CHECK_OK(oncejit_synchronize(engine, current_device, NULL, &message));
  CHECK(heard.compiled == 1 && heard.logged == 1);
  CHECK(counter(engine, "launches") == 5 && counter(engine, "compiles") == 1);
  CHECK(counter(engine, "compiles_for_first_use") == 1 && counter(engine, "compiles_for_parameter") == 0);

  uint64_t of_scale, of_another;
  CHECK_OK(oncejit_counter(engine, "scale", "launches", &of_scale, &message));
  CHECK_OK(oncejit_counter(engine, "another", "launches", &of_another, &message));
  CHECK(of_scale == 5 && of_another == 0);
  size_t names = 0;
  while (oncejit_counter_name(names)) counter(engine, oncejit_counter_name(names++));
  CHECK(names >= 20);
  char* text;
  CHECK_OK(oncejit_prometheus_text(engine, &text, &message));
  CHECK(strstr(text, "oncejit_launches_total{template=\"scale\"} 5\n") != NULL);
  oncejit_text_free(text);

  CHECK_OK(oncejit_record(engine, "used.json", &message));
  close_arrays();
  oncejit_engine_destroy(engine);
}

static void structs_and_wide_integers_reach_a_kernel_that_outlives_its_engine(void) {
  oncejit_engine* const engine = new_engine(test_options());
  oncejit_kernel unpack;
  CHECK_OK(oncejit_kernel_entry(scale_kernel(engine, "false"), "unpack", &unpack, &message));
  open_arrays(engine);
  oncejit_engine_destroy(engine);

  const DLTensor* const out = ARRAY(f32, 3);
  const struct {
    int first;
    float second;
  } pair = {-7, 0.25F};
  const oncejit_launch_options launch = {sizeof launch, {1, 1, 1}, {1, 1, 1}};
  const oncejit_argument arguments[] = {{ONCEJIT_POINTER, .address = (char*)out->data + out->byte_offset},
                                        {ONCEJIT_STRUCT, .integer = sizeof pair, .address = &pair},
                                        {ONCEJIT_UNSIGNED, .integer = -1}};
  RUN(oncejit_launch(unpack, &launch, arguments, 3, &message));
  CHECK(at(out, 0) == -7 && at(out, 1) == 0.25 && at(out, 2) == 15);
  close_arrays();
}

static void a_frozen_engine_serves_what_was_warmed_and_no_more(void) {
  oncejit_engine* engine = new_engine(test_options());
  const oncejit_setting fixed[] = {{"T", "f32"}, {"block_size", NULL, 64}};
  oncejit_template* scale;
  oncejit_kernel kernels[3] = {{{0}}};
  size_t count;
  CHECK_OK(oncejit_load_source(engine, "scale", scale_source, NULL, &scale, &message));
  CHECK_OK(oncejit_specializations(scale, NULL, 0, kernels, 1, &count, &message));
  CHECK(count == 4 && kernels[0].opaque[0] != 0 && kernels[1].opaque[0] == 0);
  CHECK_OK(oncejit_specializations(scale, fixed, 2, kernels, 3, &count, &message));
  oncejit_warm_options warm = {sizeof warm, .manifest = "used.json", .kernels = kernels,
                               .kernel_count = count};
  CHECK_OK(oncejit_warm(engine, &warm, &message));
  CHECK(count == 2 && counter(engine, "disk_hits") == 1 && counter(engine, "compiles") == 1);

  CHECK_OK(oncejit_freeze(engine, "used.json", &message));
  open_arrays(engine);
  check_scaling(scale_kernel(engine, "true"), 70, -1);
  close_arrays();
  const oncejit_setting cold[] = {{"T", "f32"}, {"negate", "true"}, {"block_size", NULL, 32}};
  CHECK_OK(oncejit_specialize(scale, cold, 3, &kernels[0], &message));
  CHECK_FAILS(oncejit_prepare(kernels[0], current_device, NULL, &message), ONCEJIT_FROZEN, "block_size=32");
  warm.targets = (const char*[]){"emu64"};
  warm.target_count = 1;
  CHECK_FAILS(oncejit_warm(engine, &warm, &message), ONCEJIT_FROZEN, "negate=true block_size=64> for emu64");
  oncejit_engine_destroy(engine);

  oncejit_options options = test_options();
  options.cache_dir = "";
  options.frozen = 0;
  options.frozen_manifest = "used.json";
  CHECK_FAILS(oncejit_engine_create(&options, &engine, &message), ONCEJIT_FROZEN, "Missing");
  CHECK(engine == NULL);
}

static void a_file_compiles_in_the_background_with_its_headers_and_options(void) {
  CHECK(mkdir("headers", 0700) == 0);
  write_file("headers/base.h", "constexpr int base = 40;\n");
  write_file("fill.cu",
             "#include <base.h>\n#pragma oncejit kernel fill\n"
             "__global__ void fill(int* out) { out[1] = base + EXTRA; }\n");
  const oncejit_template_options options = {sizeof options, (const char*[]){"headers"}, 1,
                                            (const char*[]){"-DEXTRA=2"}, 1};
  oncejit_engine* const engine = new_engine(test_options());
  oncejit_template* fill;
  oncejit_kernel kernel;
  CHECK_OK(oncejit_load(engine, "fill.cu", &options, &fill, &message));
  CHECK_OK(oncejit_specialize(fill, NULL, 0, &kernel, &message));
  for (int32_t ready = 0; !ready; sched_yield())
    CHECK_OK(oncejit_try_prepare(kernel, current_device, NULL, &ready, &message));
  CHECK(counter(engine, "module_loads") == 1);

  oncejit_device_info device = {sizeof device};
  oncejit_buffer* buffer;
  DLTensor view;
  int32_t devices, filled;
  CHECK_OK(oncejit_device_count(engine, &devices, &message));
  CHECK_OK(oncejit_device_describe(engine, devices - 1, &device, &message));
  CHECK(device.warp_size >= 32 && device.multiprocessors > 0 && device.max_shared_bytes > 0 && *device.name);
  CHECK((device.device.device_type == kDLCPU) == (strcmp(device.target, "emu32") == 0));
  CHECK_OK(oncejit_buffer_create(engine, i32, 2, device.device, &buffer, &message));
  CHECK_OK(oncejit_buffer_view(buffer, &view, &message));
  CHECK(view.ndim == 1 && view.shape[0] == 2 &&
        memcmp(&view.device, &device.device, sizeof view.device) == 0);
  const oncejit_launch_options launch = {sizeof launch, {1, 1, 1}, {1, 1, 1}};
  CHECK_OK(
      oncejit_launch(kernel, &launch, &(oncejit_argument){ONCEJIT_TENSOR, .address = &view}, 1, &message));
  CHECK_OK(oncejit_buffer_read(buffer, 1, &filled, sizeof filled, &message));
  CHECK(filled == 42);
  oncejit_buffer_destroy(buffer);
  oncejit_engine_destroy(engine);
}

typedef struct {
  pthread_t thread;
  oncejit_engine* engine;
  oncejit_kernel kernel;
} Racer;

static void* find_rope(void* given) {
  Racer* const racer = given;
  CHECK(oncejit_rope_kernel(racer->engine, bf16, 64, 0, &racer->kernel, NULL) == ONCEJIT_OK);
  return NULL;
}

static void threads_that_race_to_an_operation_get_one_kernel(void) {
  oncejit_engine* const engine = new_engine(test_options());
  Racer racers[4];
  for (int i = 0; i < 4; ++i) {
    racers[i].engine = engine;
    CHECK(pthread_create(&racers[i].thread, NULL, find_rope, &racers[i]) == 0);
  }
  for (int i = 0; i < 4; ++i) CHECK(pthread_join(racers[i].thread, NULL) == 0);

  const oncejit_setting settings[] = {{"T", "bf16"}, {"head_dim", "64"}, {"interleaved", "false"}};
  oncejit_template* rope;
  oncejit_kernel wanted;
  CHECK_OK(oncejit_load_builtin(engine, "rope", NULL, &rope, &message));
  CHECK_OK(oncejit_specialize(rope, settings, 3, &wanted, &message));
  for (int i = 0; i < 4; ++i) CHECK(memcmp(&racers[i].kernel, &wanted, sizeof wanted) == 0);
  oncejit_engine_destroy(engine);
}

void test_engine(void) {
  a_new_shape_does_not_compile();  // the next two use its cache and its manifest
  structs_and_wide_integers_reach_a_kernel_that_outlives_its_engine();
  a_frozen_engine_serves_what_was_warmed_and_no_more();
  a_file_compiles_in_the_background_with_its_headers_and_options();
  threads_that_race_to_an_operation_get_one_kernel();
}
