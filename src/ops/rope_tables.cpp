#include "ops/rope_tables.hpp"

namespace oncejit::ops {

std::int64_t rotary_width(const Checks& checks, const Tensor& cos, const Tensor& sin, std::int64_t head_dim,
                          std::optional<std::int64_t> rotary_dim) {
  checks.floating({"cos", cos});
  checks.alike({"sin", sin}, {"cos", cos});
  const std::int64_t width = cos.shape[cos.rank - 1];
  const std::int64_t rotated = rotary_dim.value_or(width);
  if (rotated != width && rotated != 2 * width)
    checks.refuse("rotary_dim is {}, but tables of width {} serve {} or {}", rotated, width, width,
                  2 * width);
  if (rotated % 2 != 0 || rotated > head_dim)
    checks.refuse("the rotary width is {}, but must be even and at most head_dim, {}", rotated, head_dim);
  return rotated;
}

}  // namespace oncejit::ops
