// What the host tells the RoPE kernel. src/ops/rope.cpp fills it in. Strides count elements.
#pragma once

#include <oncejit/platform.hpp>

namespace oncejit::portable {

/// The heads that one thread rotates on the general path.
constexpr int rope_general_heads = 4;

struct RopeStrides {
  i64 batch;
  i64 head;
  i64 token;
  i64 column;
};

/// q or k.
struct RopeOperand {
  const void* in;
  void* out;
  RopeStrides in_strides;
  RopeStrides out_strides;
  int heads;
  int groups;
};

/// cos, sin or the positions.
struct RopeTable {
  const void* data;
  i64 batch_stride;
  i64 row_stride;
  i64 column_stride;
};

enum class RopeTableType : unsigned char { f16, bf16, f32 };

struct RopeArguments {
  i64 threads;
  Divisor lanes;    // threads for one head
  Divisor groups;   // groups of heads for one token, q's and k's together
  Divisor seq_len;  // tokens for one sequence
  int head_dim;
  int rotary_dim;
  bool vectorized;
  bool backward;
  bool half_tables;  // one column for each pair
  bool wide_positions;
  RopeTableType table_type;
  RopeOperand q;
  RopeOperand k;
  RopeTable cos;
  RopeTable sin;
  RopeTable positions;  // no data: a token's row is its place in the sequence
  i64 table_rows;
};

}  // namespace oncejit::portable
