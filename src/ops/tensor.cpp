#include <algorithm>
#include <numeric>

#include <oncejit/ops/tensor.hpp>

#include "base/text.hpp"

namespace oncejit::ops {
namespace {

void check_dimension(const Tensor& tensor, int dimension) {
  if (dimension < 0 || dimension >= tensor.rank) {
    base::fail(Errc::invalid_argument, "{} has no dimension {}", to_string(tensor), dimension);
  }
}

}  // namespace

Tensor::Tensor(const void* memory, DType type, std::span<const std::int64_t> sizes,
               std::span<const std::int64_t> steps, Device place)
    // NOLINTNEXTLINE(*-const-cast): an operation writes only to the tensors that it calls outputs
    : data(const_cast<void*>(memory)), dtype(type), rank(static_cast<int>(sizes.size())), device(place) {
  if (sizes.size() > max_rank) {
    base::fail(Errc::invalid_argument, "a tensor has {} dimensions, but at most {} are supported",
               sizes.size(), max_rank);
  }
  if (!steps.empty() && steps.size() != sizes.size()) {
    base::fail(Errc::invalid_argument, "a tensor has {} dimensions but {} strides", sizes.size(),
               steps.size());
  }
  std::int64_t dense = 1;
  for (std::size_t i = sizes.size(); i-- > 0;) {
    shape[i] = sizes[i];
    strides[i] = steps.empty() ? dense : steps[i];
    if (sizes[i] < 0 || __builtin_mul_overflow(dense, std::max<std::int64_t>(sizes[i], 1), &dense)) {
      base::fail(Errc::invalid_argument, "a tensor cannot have the size {} in dimension {}", sizes[i], i);
    }
  }
}

std::int64_t Tensor::size() const {
  return rank < 0 ? 0
                  : std::accumulate(shape.begin(), shape.begin() + rank, std::int64_t{1}, std::multiplies());
}

Tensor Tensor::transposed(int first, int second) const {
  check_dimension(*this, first);
  check_dimension(*this, second);
  Tensor view = *this;
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

Tensor Tensor::sliced(int dimension, std::int64_t start, std::int64_t count) const {
  check_dimension(*this, dimension);
  if (start < 0 || count < 0 || count > shape[dimension] - start) {
    base::fail(Errc::invalid_argument, "{} has no {} indices from {} in dimension {}", to_string(*this),
               count, start, dimension);
  }
  Tensor view = *this;
  view.data = static_cast<std::byte*>(data) + (start * byte_stride(dimension));
  view.shape[dimension] = count;
  return view;
}

bool is_dense(const Tensor& tensor) {
  std::int64_t expected = 1;
  for (int i = tensor.rank - 1; i >= 0; --i) {
    if (tensor.shape[i] > 1 && tensor.strides[i] != expected) return tensor.size() == 0;
    expected *= tensor.shape[i];
  }
  return true;
}

std::string to_string(const Tensor& tensor) {
  if (!tensor) return "missing";
  std::vector<std::string> sizes(static_cast<std::size_t>(tensor.rank));
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::to_string(tensor.shape[i]);
  return base::format("{}[{}]", name_of(tensor.dtype), base::join(sizes, ", "));
}

}  // namespace oncejit::ops
