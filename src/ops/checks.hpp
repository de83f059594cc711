// The checks that every operation makes of its tensors.
#pragma once

#include <initializer_list>
#include <string_view>

#include <oncejit/ops/tensor.hpp>

#include "base/text.hpp"

namespace oncejit::ops {

struct Named {
  std::string_view name;
  const Tensor& tensor;
};

/// Each refusal is an `Errc::invalid_argument` that opens with the operation's name.
class Checks {
 public:
  explicit constexpr Checks(std::string_view operation) : operation_(operation) {}

  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<const Arguments&...> pattern,
                           const Arguments&... arguments) const {
    base::fail(Errc::invalid_argument, "{}: {}", operation_, base::format(pattern, arguments...));
  }

  /// f16, bf16 or f32.
  void floating(Named input) const;
  /// Absent, or one of those and `[count]`.
  void optional_floats(Named list, std::int64_t count) const;
  /// Of one dtype and one shape.
  void alike(Named input, Named model) const;

  /// Finite and not negative.
  void eps(float value) const;

  /// f32 with no gaps, and at least `count` elements.
  void dense_floats(Named input, std::int64_t count) const;

  /// The device of all the tensors. Each must have memory, aligned to its elements.
  [[nodiscard]] Device common_device(std::initializer_list<Named> tensors) const;

  /// No element of `output` is written twice, and it shares no memory with `others`. It may be one of
  /// `inputs` itself. Like PyTorch, this lets two views with gaps pass where only a walk over their elements
  /// could tell.
  void writable(Named output, std::initializer_list<Named> inputs, std::initializer_list<Named> others) const;

 private:
  std::string_view operation_;
};

/// Whether each run of `count` elements along the last dimension, from a multiple of `count`, can be moved in
/// aligned accesses of up to 16 bytes. True for no tensor.
bool allows_vectors(const Tensor& tensor, std::int64_t count);

}  // namespace oncejit::ops
