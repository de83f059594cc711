// What the host tells the cross entropy kernels. src/ops/cross_entropy.cpp fills these in.
#pragma once

#include "row_arguments.hpp"

namespace oncejit::portable {

/// The vectors of a row that a thread holds at a time.
constexpr int cross_entropy_vectors = 2;

/// What forward keeps of a row for backward.
struct RowStatistics {
  float maximum;
  float log_sum;  // of exp(logit - maximum)
  float softmax_factor;
  float loss;
};

/// Over some of a row's columns.
struct RowSums {
  float maximum;
  float exponentials;  // of logit - maximum
  float logits;        // times their classes' weights, less the label's logit
  float weights;
};

struct Labels {
  const char* data;
  i64 stride;  // in bytes
  i64 ignored;
  const float* class_weights;  // or null
  u32 classes;
  bool wide;
};

/// The factor on a gradient: `constant * upstream[row * stride] / divisor`. Either pointer may be null.
struct GradientScale {
  const float* upstream;
  i64 stride;
  const float* divisor;
  float constant;
};

struct CrossEntropyArguments {
  u32 rows;
  bool measures;  // works the statistics out, rather than reading them
  bool joins;     // does so from `part_sums`, with a thread for each part
  u32 parts;
  u32 part_width;
  RowSums* part_sums;  // [rows, parts]
  float smoothing;
  float softcap;  // 0 for none
  float z_loss;
  Labels labels;
  RowStatistics* statistics;
  float* losses;  // or null
  GradientScale scale;
  Rows logits;
  Rows gradient;  // no data: only the loss
};

}  // namespace oncejit::portable
