// Small tensors of bf16, f32 or i32. All lie in one buffer, of which the host keeps a copy.
#pragma once

#include "check.h"

void open_arrays(oncejit_engine* engine);
void close_arrays(void);

/// Dense, with seeded values between -2 and 2 that bf16 holds exactly. Its strides are null.
#define ARRAY(dtype, ...) \
  new_array(dtype, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define INTEGERS(...) new_integers((int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int))
DLTensor* new_array(DLDataType dtype, const int64_t* shape, int rank);
DLTensor* new_integers(const int* values, int64_t count);

/// An element of the host's copy, by its distance from the first.
double at(const DLTensor* tensor, int64_t index);
void set(const DLTensor* tensor, int64_t index, double value);

void to_device(void);
void from_device(void);

/// Runs a call on what the host's copy holds, and brings the results back.
#define RUN(call) (to_device(), CHECK_OK(call), from_device())
