#pragma once

#include <optional>

#include "ops/checks.hpp"

namespace oncejit::ops {

/// Checks cos and sin against each other and the head, and gives how many of its columns rotate.
std::int64_t rotary_width(const Checks& checks, const Tensor& cos, const Tensor& sin, std::int64_t head_dim,
                          std::optional<std::int64_t> rotary_dim);

}  // namespace oncejit::ops
