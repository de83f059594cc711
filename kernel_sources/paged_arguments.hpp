// How the host describes tensors to the kernels that use a paged cache. Strides count bytes.
#pragma once

#include <oncejit/platform.hpp>

namespace oncejit::portable {

/// `[tokens, heads, head_dim]`, or the first two of those.
struct Heads {
  char* data;
  i64 token_stride;
  i64 head_stride;
  i64 column_stride;
};

/// A list or table of i32 or i64.
struct Integers {
  const char* data;
  i64 row_stride;
  i64 column_stride;
  bool wide;
};

/// A list or table whose dtype is known only at launch. A list is one row.
struct Floats {
  const char* data;
  i64 row_stride;
  i64 column_stride;
  FloatType type;
};

/// The keys or the values.
struct Pages {
  char* data;
  i64 page_stride;
  i64 slot_stride;
  i64 head_stride;
  i64 column_stride;
  Floats scales;  // no data: 1
};

struct PagedCache {
  Pages keys;
  Pages values;
  Divisor page_size;
  u32 pages;
};

}  // namespace oncejit::portable
