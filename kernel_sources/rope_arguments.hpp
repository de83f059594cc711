// What the host tells the RoPE kernel. src/ops/rope.cpp fills it in. Strides count bytes.
#pragma once

#include <oncejit/platform.hpp>

namespace oncejit::portable {

/// A tensor whose rows are tokens: q, k, their outputs, cos, sin or the positions.
struct RopeRows {
  char* data;
  i64 batch_stride;
  i64 row_stride;
  i64 column_stride;
  i64 head_stride;
};

/// q or k.
struct RopeOperand {
  RopeRows in;
  RopeRows out;
  u32 heads;
  u32 groups;
};

struct RopeArguments {
  u32 threads;
  u32 first_token;
  Divisor lanes;    // threads for one head
  Divisor groups;   // groups of heads for one token, q's and k's together
  Divisor seq_len;  // tokens for one sequence
  u32 pairs;        // half of head_dim
  u32 rotated_pairs;
  u32 table_rows;
  FloatType table_type;
  bool vectorized;
  bool inputs_aligned;  // else the vector path loads q and k in pieces
  bool backward;
  bool half_tables;  // one column for each pair
  bool wide_positions;
  RopeOperand operands[2];  // NOLINT(*-c-arrays): device code has no std::array
  RopeRows cos;
  RopeRows sin;
  RopeRows positions;  // no data: a token's row is its place in the sequence
};

}  // namespace oncejit::portable
