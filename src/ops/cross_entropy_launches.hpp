// What cross entropy shares with its form that makes the logits itself.
#pragma once

#include <oncejit/ops/cross_entropy.hpp>

#include "cross_entropy_arguments.hpp"
#include "ops/checks.hpp"

namespace oncejit::ops {

class CrossEntropyLaunches {
 public:
  /// Checks the objective and the statistics against logits of `[tokens, classes]`.
  CrossEntropyLaunches(const Checks& checks, const Objective& objective, const Tensor& statistics,
                       std::int64_t tokens, std::int64_t classes, bool measures = true);

  /// A loss, or its gradient, which alone may have gaps.
  void check_loss(Named loss, bool is_output) const;

  /// Where `total` leaves what the sum of the losses was divided by.
  [[nodiscard]] float* divisor() const { return statistics_; }

  /// Works on the tokens from `first_token` whose logits are given. With a `loss` it measures them, and with
  /// a `gradient` it writes that.
  void rows(const Kernel& kernel, Launch launch, std::int64_t first_token, const Tensor& logits,
            const Tensor& loss, const Tensor& gradient, portable::GradientScale scale) const;
  /// Leaves in `divisor` a unit that suits the class weights, for f16 gradients that are not yet scaled.
  void find_unit(const Kernel& kernel, Launch launch) const;
  /// Reduces the losses, once every token has been measured. With a unit, the divisor then undoes that too.
  void total(const Kernel& kernel, Launch launch, const Tensor& loss, bool has_unit = false) const;

 private:
  [[nodiscard]] portable::Labels labels_from(std::int64_t first_token) const;

  Checks checks_;
  const Objective& objective_;
  float* statistics_;  // the divisor, then each token's
  std::int64_t tokens_;
  std::int64_t classes_;
};

/// `upstream` is one element, one for each token, or left out.
portable::GradientScale gradient_scale(const Tensor& upstream, const float* divisor, float constant = 1);

}  // namespace oncejit::ops
