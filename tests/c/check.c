#include "check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char* message;

const DLDevice current_device;
const DLDataType bf16 = {kDLBfloat, 16, 1};
const DLDataType f32 = {kDLFloat, 32, 1};
const DLDataType i32 = {kDLInt, 32, 1};

void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
  exit(1);
}

void check_status(oncejit_status status, oncejit_status wanted, const char* words, const char* file,
                  int line) {
  const int holds = status == wanted && (words ? message && strstr(message, words) : !message);
  if (!holds)
    (void)fprintf(stderr, "%s: %s\n", oncejit_status_name(status), message ? message : "no message");
  check(holds, words ? words : "the call succeeds", file, line);
  oncejit_text_free(message);  // it is left dangling, so that the next call must set it
}

void check_near(double value, double wanted, double tolerance, const char* file, int line) {
  const int holds = fabs(value - wanted) <= tolerance;
  if (!holds) (void)fprintf(stderr, "%.9g is not %.9g\n", value, wanted);
  check(holds, "the result is the reference's", file, line);
}

oncejit_options test_options(void) {
  const char* const gpu_only = getenv("ONCEJIT_TEST_GPU_ONLY");
  return (oncejit_options){.size = sizeof(oncejit_options),
                           .cache_dir = "cache",
                           .emulate = gpu_only && strcmp(gpu_only, "1") == 0 ? ONCEJIT_OFF : 32,
                           .frozen = ONCEJIT_OFF};
}

oncejit_engine* new_engine(oncejit_options options) {
  oncejit_engine* engine;
  CHECK_OK(oncejit_engine_create(&options, &engine, &message));
  return engine;
}

uint64_t counter(oncejit_engine* engine, const char* name) {
  uint64_t value;
  CHECK_OK(oncejit_counter(engine, NULL, name, &value, &message));
  return value;
}

const char* const scale_source =
    "#pragma oncejit kernel scale\n"
    "#pragma oncejit kernel unpack\n"
    "#pragma oncejit specialize T: bf16 f32\n"
    "#pragma oncejit specialize negate: false true\n"
    "#pragma oncejit specialize block_size: 64 32 tunable\n"
    "template <class T, bool negate, int block_size>\n"
    "__global__ void scale(T* out, const T* in, float factor, int count) {\n"
    "  const int i = blockIdx.x * block_size + threadIdx.x;\n"
    "  if (i < count) out[i] = in[i] * (negate ? -factor : factor);\n"
    "}\n"
    "struct Pair { int first; float second; };\n"
    "template <class T, bool negate, int block_size>\n"
    "__global__ void unpack(float* out, Pair pair, unsigned long long wide) {\n"
    "  out[0] = pair.first, out[1] = pair.second, out[2] = wide >> 60;\n"
    "}\n";

oncejit_kernel scale_kernel(oncejit_engine* engine, const char* negate) {
  const oncejit_setting settings[] = {{"negate", negate}, {"T", "f32"}};
  oncejit_template* scale;
  oncejit_kernel kernel;
  CHECK_OK(oncejit_load_source(engine, "scale", scale_source, NULL, &scale, &message));
  CHECK_OK(oncejit_specialize(scale, settings, 2, &kernel, &message));
  return kernel;
}
