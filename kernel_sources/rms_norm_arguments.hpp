// What the host tells the RMSNorm kernels. src/ops/rms_norm.cpp fills these in.
#pragma once

#include "row_arguments.hpp"

namespace oncejit::portable {

/// The vectors of a row that a thread holds at a time.
constexpr int rms_norm_vectors = 4;
constexpr int rms_norm_backward_vectors = 2;

struct RmsNormCommon {
  RowSpace space;
  u32 tiles;  // how many times a row's threads must fill their registers to see all of it
  float eps;
  float inverse_width;
  float weight_offset;
  Rows x;
  Rows weight;
};

struct RmsNormForward {
  RmsNormCommon common;
  bool round_before_weight;
  Rows residual;
  Rows sum;
  Rows out;
};

struct RmsNormBackward {
  RmsNormCommon common;
  bool only_sums;       // the first of two launches for rows of several tiles
  bool looks_ahead;     // prefetches a thread's next row
  float* tile_sums;     // [rows, tiles, 2], for rows of several tiles
  float* weight_parts;  // [blocks, width], or null where the weight needs no gradient
  Rows out_gradient;
  Rows sum_gradient;
  Rows x_gradient;
};

}  // namespace oncejit::portable
