// The sizes of a model, and the arithmetic in float64 that several operations are checked against.
#pragma once

#include <cmath>
#include <numeric>

#include "exercise.hpp"
#include "rope_trial.hpp"

namespace oncejit::cli::reference {

inline constexpr std::int64_t heads = RopeTrial::q_heads;
inline constexpr std::int64_t kv_heads = RopeTrial::k_heads;
inline constexpr std::int64_t head_dim = RopeTrial::head_dim;
inline constexpr std::int64_t model_width = heads * head_dim;
inline constexpr float eps = 1e-6F;

enum class Pass : std::uint8_t { forward, backward };

/// `make(0)`, `make(1)` and so on, end to end. Each is a number or a row of them.
Values table_of(std::int64_t count, const auto& make) {
  Values all;
  for (std::int64_t i = 0; i < count; ++i) {
    const Values part{make(i)};
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

inline double dot(const Values& left, const Values& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

inline double inverse_rms(const Values& row) {
  return 1 / std::sqrt((dot(row, row) / static_cast<double>(row.size())) + eps);
}

inline Values normalized(const Values& row, const Values& weight) {
  const double scale = inverse_rms(row);
  return table_of(std::ssize(row), [&](std::int64_t i) { return row[i] * scale * weight[i]; });
}

/// The tables hold a value for each pair. Backward turns the other way.
inline Values rotated(const Values& head, const Values& cos, const Values& sin, Pass pass = Pass::forward) {
  constexpr std::int64_t pairs = head_dim / 2;
  return table_of(head_dim, [&](std::int64_t i) {
    const double sign = (i < pairs) == (pass == Pass::forward) ? -1 : 1;
    return (head[i] * cos[i % pairs]) + (sign * head[(i + pairs) % head_dim] * sin[i % pairs]);
  });
}

inline double log_sum_exp(const Values& logits) {
  return std::log(std::accumulate(logits.begin(), logits.end(), 0.0,
                                  [](double sum, double logit) { return sum + std::exp(logit); }));
}

}  // namespace oncejit::cli::reference
