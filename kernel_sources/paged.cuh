// Reading what paged_arguments.hpp describes.
#pragma once

#include <oncejit/device.cuh>
#include <oncejit/float8.cuh>

#include "paged_arguments.hpp"

/// In a domain: the cache has the dtype of the queries.
struct same;

namespace oncejit {

using portable::Floats;
using portable::Heads;
using portable::Integers;
using portable::PagedCache;
using portable::Pages;

template <class T, class Stored>
struct CacheElement {
  using Type = Stored;
};
template <class T>
struct CacheElement<T, same> {
  using Type = T;
};

/// An i32 or i64 as it was loaded. Joining its words would make the thread wait for them.
struct Integer {
  u32 low, high;

  ONCEJIT_DEVICE bool negative(const Integers& source) const {
    return static_cast<int>(source.wide ? high : low) < 0;
  }
  /// Whether it lies from 0 to below `end`, which is at most 2^31.
  ONCEJIT_DEVICE bool below(u32 end) const { return low < end && high == 0; }
};

/// A volatile `Word` leaves no copy in the nearest cache, where it could go stale.
template <class Word = u32>
ONCEJIT_DEVICE Integer integer_at(const Integers& table, u32 row, u32 column = 0) {
  const auto* words =
      reinterpret_cast<const Word*>(table.data + row * table.row_stride + column * table.column_stride);
  return {words[0], table.wide ? words[1] : 0};
}

ONCEJIT_DEVICE float float_at(const Floats& list, u32 column, float absent) {
  return list.data == nullptr ? absent : read_float(list.data + column * list.column_stride, list.type);
}

ONCEJIT_DEVICE char* head_at(const Heads& tensor, u32 token, u32 head) {
  return tensor.data + token * tensor.token_stride + head * tensor.head_stride;
}

ONCEJIT_DEVICE i64 offset_in(const Pages& pages, u32 page, u32 slot, u32 head) {
  return page * pages.page_stride + slot * pages.slot_stride + head * pages.head_stride;
}

}  // namespace oncejit
