#include "ops/row_layout.hpp"

#include <algorithm>
#include <cstdlib>

#include "ops/indices.hpp"

namespace oncejit::ops {

RowLayout::RowLayout(const Checks& checks, std::initializer_list<const Tensor*> tensors) {
  const Tensor& lead = **tensors.begin();
  if (lead.rank < 1) checks.refuse("the input is {}, but needs at least one dimension", to_string(lead));
  const std::int64_t width = lead.shape[lead.rank - 1];
  const std::int64_t count = width == 0 ? 0 : lead.size() / width;
  if (count > most_indices || width > most_indices / 2) {
    checks.refuse("the input is {}, but a call takes fewer than 2^31 rows of 2^30 elements each; split it",
                  to_string(lead));
  }
  space_ = {.count = narrow(count), .width = narrow(width)};

  std::array<int, portable::most_row_dimensions> order{};
  int kept = 0;
  for (int dimension = lead.rank - 2; dimension >= 0 && count > 0; --dimension) {
    if (lead.shape[dimension] == 1) continue;
    int place = kept++;
    for (; place > 0 && std::abs(lead.strides[order[place - 1]]) > std::abs(lead.strides[dimension]);
         --place) {
      order[place] = order[place - 1];
    }
    order[place] = dimension;
  }

  dimensions_[0] = kept > 0 ? order[0] : -1;
  std::int64_t run = kept > 0 ? lead.shape[order[0]] : 1;
  for (int i = 1; i < kept; ++i) {
    const int inner = dimensions_[space_.inner_dimensions];
    const auto follows_on = [&](const Tensor* each) {
      return !*each || each->strides[order[i]] == each->strides[inner] * run;
    };
    if (!std::ranges::all_of(tensors, follows_on)) {
      space_.sizes[space_.inner_dimensions++] = divisor_of(run);
      dimensions_[space_.inner_dimensions] = order[i];
      run = 1;
    }
    run *= lead.shape[order[i]];
  }
}

portable::Rows RowLayout::rows_of(const Tensor& tensor, std::int64_t vector_width) const {
  portable::Rows rows = plain_rows(tensor, vector_width);
  if (!tensor) return rows;
  rows.outer_stride = stride_of(tensor, dimensions_[space_.inner_dimensions]);
  for (unsigned i = 0; i < space_.inner_dimensions; ++i)
    rows.inner_strides[i] = stride_of(tensor, dimensions_[i]);
  return rows;
}

portable::Rows plain_rows(const Tensor& tensor, std::int64_t vector_width) {
  if (!tensor) return {.vectorized = true};
  return {.data = static_cast<char*>(tensor.data),
          .outer_stride = stride_of(tensor, tensor.rank - 2),
          .column_stride = stride_of(tensor, tensor.rank - 1),
          .vectorized = (tensor.shape[tensor.rank - 1] & (vector_width - 1)) == 0 &&
                        allows_vectors(tensor, vector_width)};
}

Dim3 row_block(std::int64_t threads_wanted, std::int64_t block_size, std::int64_t most_for_a_row) {
  const std::int64_t across = threads_wanted <= 64
                                  ? static_cast<std::int64_t>(std::bit_ceil(narrow(threads_wanted)))
                                  : std::min(divide_up(threads_wanted, 64) * 64, most_for_a_row);
  return {across, std::max<std::int64_t>(block_size / across, 1)};
}

}  // namespace oncejit::ops
