// What the operations on a paged cache share: checking it, and describing tensors to their kernels.
#pragma once

#include <oncejit/ops/paged_attention.hpp>

#include "ops/checks.hpp"
#include "paged_arguments.hpp"

namespace oncejit::ops {

inline constexpr std::int64_t widest_head = 256;

/// Checks q and the cache, and that they suit each other.
void check_paged(const Checks& checks, const Tensor& q, const PagedCache& cache);
/// i32 or i64, and `[count]`.
void check_integers(const Checks& checks, Named list, std::int64_t count);

/// The value of the templates' parameter `Cache`.
Value cache_value(DType dtype, DType cache_dtype);

portable::Heads heads_of(const Tensor& tensor);
portable::Integers integers_of(const Tensor& tensor);
/// A single value stands for every column.
portable::Floats floats_of(const Tensor& tensor);
portable::PagedCache cache_of(const PagedCache& cache);

}  // namespace oncejit::ops
