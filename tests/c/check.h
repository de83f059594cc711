// What the C tests share. A check that fails prints its place and ends the process.
#pragma once

// A new field must never land in what an older program leaves as padding, so the header's structs have none.
#include <dlpack/dlpack.h>
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include <oncejit/oncejit.h>
#pragma GCC diagnostic pop

/// The last parameter of every call that is checked.
extern char* message;

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define CHECK_OK(call) check_status(call, ONCEJIT_OK, NULL, __FILE__, __LINE__)
#define CHECK_FAILS(call, status, words) check_status(call, status, words, __FILE__, __LINE__)
#define CHECK_REFUSED(call, words) CHECK_FAILS(call, ONCEJIT_INVALID_ARGUMENT, words)
#define CHECK_NEAR(value, wanted, tolerance) check_near(value, wanted, tolerance, __FILE__, __LINE__)

void check(int holds, const char* condition, const char* file, int line);
void check_status(oncejit_status status, oncejit_status wanted, const char* words, const char* file,
                  int line);
void check_near(double value, double wanted, double tolerance, const char* file, int line);

extern const DLDevice current_device;
extern const DLDataType bf16, f32, i32;

/// Options for the emulator, or with `ONCEJIT_TEST_GPU_ONLY=1` the GPU, and the cache in the working folder.
oncejit_options test_options(void);
oncejit_engine* new_engine(oncejit_options options);
uint64_t counter(oncejit_engine* engine, const char* name);

/// `scale(out, in, factor, count)` over `T` (bf16 f32), `negate` and a tunable `block_size` (64 32), and a
/// second entry point, `unpack(out, pair, wide)`.
extern const char* const scale_source;
/// For f32.
oncejit_kernel scale_kernel(oncejit_engine* engine, const char* negate);

void test_engine(void);
void test_refusals(void);
void test_training_operations(oncejit_engine* engine);
void test_serving_operations(oncejit_engine* engine);
void test_hits(oncejit_engine* engine);
