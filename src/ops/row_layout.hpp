#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "ops/checks.hpp"
#include "row_arguments.hpp"

namespace oncejit::ops {

/// Numbers the rows of tensors of one shape, `[..., width]`, in the order in which the first one lies in
/// memory.
class RowLayout {
 public:
  /// Tensors that were left out are passed over.
  RowLayout(const Checks& checks, std::initializer_list<const Tensor*> tensors);

  [[nodiscard]] const portable::RowSpace& space() const { return space_; }
  /// For one of those tensors, read `vector_width` elements at a time.
  [[nodiscard]] portable::Rows rows_of(const Tensor& tensor, std::int64_t vector_width) const;

 private:
  portable::RowSpace space_{};
  std::array<int, portable::most_row_dimensions>
      dimensions_{};  // the innermost of each merged run, inner first
};

/// A tensor of one or two dimensions, whose rows need no numbering.
portable::Rows plain_rows(const Tensor& tensor, std::int64_t vector_width);

constexpr std::int64_t vector_width_of(DType dtype) { return static_cast<std::int64_t>(16 / size_of(dtype)); }

/// A block of about `block_size` threads for rows of `threads_wanted` threads each, as `reduce_row` takes it:
/// a row's threads along x, and rows along y.
Dim3 row_block(std::int64_t threads_wanted, std::int64_t block_size, std::int64_t most_for_a_row = 1024);

}  // namespace oncejit::ops
