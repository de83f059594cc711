// How the host describes tensors of any rank to the kernels that work on their last dimension.
// src/ops/row_layout.cpp fills these in. Strides count bytes.
#pragma once

#include <oncejit/platform.hpp>

namespace oncejit::portable {

constexpr int most_row_dimensions = 5;

// NOLINTBEGIN(*-c-arrays): device code has no std::array

/// The rows that the tensors of one call share. Dimensions are merged where all of them allow it, so there is
/// usually one.
struct RowSpace {
  u32 count;
  u32 width;
  u32 inner_dimensions;  // all but the outermost
  Divisor sizes[most_row_dimensions - 1];
};

struct Rows {
  char* data;  // null for a tensor that was left out
  i64 outer_stride;
  i64 column_stride;
  i64 inner_strides[most_row_dimensions - 1];
  bool vectorized;
};

// NOLINTEND(*-c-arrays)

}  // namespace oncejit::portable
