// What the host tells the decode step's kernel. src/ops/decode_step.cpp fills it in.
#pragma once

#include "paged_arguments.hpp"

namespace oncejit::portable {

constexpr int decode_step_threads = 128;
/// A thread's share of a head.
constexpr int decode_step_columns = 8;

struct DecodeStepArguments {
  Heads inputs[3];    // NOLINT(*-c-arrays): q, k and v; device code has no std::array
  Floats weights[3];  // NOLINT(*-c-arrays): no data: not normalized
  Heads q_out;
  Floats cos;
  Floats sin;
  Integers positions;
  Integers slots;
  PagedCache cache;
  Divisor all_heads;  // of q, k and v together
  u32 heads;
  u32 kv_heads;
  u32 head_dim;
  u32 rotary_dim;
  u32 table_rows;
  u32 lane_shift;  // 2 to the power of this many threads share a head
  u32 first_token;
  u32 threads;
  float eps;
  float inverse_width;
  float weight_offset;
  bool round_before_weight;
  bool interleaved;
  bool half_tables;  // one column for each pair
  bool vectorized;
};

}  // namespace oncejit::portable
