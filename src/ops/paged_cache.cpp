#include "ops/paged_cache.hpp"

#include "ops/indices.hpp"

namespace oncejit::ops {
namespace {

void check_scale(const Checks& checks, Named scale, std::int64_t kv_heads) {
  const Tensor& given = scale.tensor;
  if (given && (given.dtype != f32 || (given.size() != 1 && (given.rank != 1 || given.size() != kv_heads)))) {
    checks.refuse("{} is {}, but must be f32, with one value or [{}]", scale.name, to_string(given),
                  kv_heads);
  }
}

portable::Pages pages_of(const Tensor& pages, const Tensor& scale) {
  return {static_cast<char*>(pages.data), pages.byte_stride(0), pages.byte_stride(1),
          pages.byte_stride(2),           pages.byte_stride(3), floats_of(scale)};
}

}  // namespace

void check_paged(const Checks& checks, const Tensor& q, const PagedCache& cache) {
  if (q.rank != 3 || (q.dtype != f16 && q.dtype != bf16))
    checks.refuse("q is {}, but must be f16 or bf16, and [tokens, heads, head_dim]", to_string(q));
  const std::int64_t head_dim = q.shape[2];
  if (head_dim < 1 || head_dim > widest_head)
    checks.refuse("head_dim is {}, but must be 1 to {}", head_dim, widest_head);
  const Tensor& k = cache.k;
  if (k.rank != 4 || k.shape[3] != head_dim || (k.dtype != q.dtype && !is_float8(k.dtype))) {
    checks.refuse(
        "k_cache is {}, but for q of {} it must be [pages, page_size, kv_heads, {}], of {} or an 8-bit "
        "float{}",
        to_string(k), to_string(q), head_dim, name_of(q.dtype),
        k.dtype == u8 ? "; view its bytes as one" : "");
  }
  checks.alike({"v_cache", cache.v}, {"k_cache", k});
  if (k.shape[2] < 1 || q.shape[1] < 1 || q.shape[1] % k.shape[2] != 0) {
    checks.refuse(
        "q has {} heads, which is no multiple of the cache's {}; the cache is [pages, page_size, kv_heads, "
        "head_dim], so permute one of another layout",
        q.shape[1], k.shape[2]);
  }
  if (k.shape[1] < 1 || k.shape[1] > most_indices || k.shape[0] > most_indices || q.shape[1] > 65535) {
    checks.refuse(
        "k_cache is {} and q is {}, but a call takes fewer than 2^31 pages of 1 to 2^31 - 1 slots, and "
        "at most 65535 heads",
        to_string(k), to_string(q));
  }
  check_scale(checks, {"k_scale", cache.k_scale}, k.shape[2]);
  check_scale(checks, {"v_scale", cache.v_scale}, k.shape[2]);
}

void check_integers(const Checks& checks, Named list, std::int64_t count) {
  const Tensor& given = list.tensor;
  if (given.rank != 1 || given.shape[0] != count || (given.dtype != i32 && given.dtype != i64))
    checks.refuse("{} is {}, but must be i32 or i64, and [{}]", list.name, to_string(given), count);
}

Value cache_value(DType dtype, DType cache_dtype) {
  return cache_dtype == dtype ? Value("same") : cache_dtype;
}

portable::Heads heads_of(const Tensor& tensor) {
  return {static_cast<char*>(tensor.data), stride_of(tensor, 0), stride_of(tensor, 1), stride_of(tensor, 2)};
}

portable::Integers integers_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data), stride_of(tensor, 0), stride_of(tensor, 1),
          tensor.dtype == i64};
}

portable::Floats floats_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data), stride_of(tensor, tensor.rank - 2),
          stride_of(tensor, tensor.rank - 1), float_type_of(tensor.dtype)};
}

portable::PagedCache cache_of(const PagedCache& cache) {
  return {pages_of(cache.k, cache.k_scale), pages_of(cache.v, cache.v_scale), divisor_of(cache.k.shape[1]),
          narrow(cache.k.shape[0])};
}

}  // namespace oncejit::ops
