#include "ops/checks.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace oncejit::ops {
namespace {

std::int64_t address_of(const Tensor& tensor) { return reinterpret_cast<std::intptr_t>(tensor.data); }
std::int64_t element_bytes(const Tensor& tensor) { return static_cast<std::int64_t>(size_of(tensor.dtype)); }

bool same_shape(const Tensor& left, const Tensor& right) {
  return left.rank == right.rank &&
         std::equal(left.shape.begin(), left.shape.begin() + std::max(left.rank, 0), right.shape.begin());
}

bool same_view(const Tensor& left, const Tensor& right) {
  if (left.data != right.data || left.dtype != right.dtype || !same_shape(left, right)) return false;
  for (int i = 0; i < left.rank; ++i) {
    if (left.shape[i] > 1 && left.strides[i] != right.strides[i]) return false;
  }
  return true;
}

/// The bytes from a tensor's lowest element to the end of its highest.
struct Extent {
  explicit Extent(const Tensor& tensor) : begin(address_of(tensor)), end(begin + element_bytes(tensor)) {
    for (int i = 0; i < tensor.rank; ++i) {
      const std::int64_t reach = (tensor.shape[i] - 1) * tensor.byte_stride(i);
      (reach < 0 ? begin : end) += reach;
    }
  }
  std::int64_t begin;
  std::int64_t end;
};

/// False where each stride clears all that the smaller ones reach, which holds for every slice and
/// permutation of a dense tensor.
bool may_overlap_itself(const Tensor& tensor) {
  for (int i = 0; i < tensor.rank; ++i) {
    if (tensor.shape[i] == 1) continue;
    std::int64_t reach = 0;
    for (int j = 0; j < tensor.rank; ++j) {
      const std::int64_t stride = std::abs(tensor.strides[j]);
      if (j != i && stride <= std::abs(tensor.strides[i])) reach += (tensor.shape[j] - 1) * stride;
    }
    if (reach >= std::abs(tensor.strides[i])) return true;
  }
  return false;
}

/// Whether the two are sure to share an element.
bool overlap(const Tensor& left, const Tensor& right) {
  const Extent first(left);
  const Extent second(right);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  const auto dense = [](const Tensor& tensor, const Extent& extent) {
    return extent.end - extent.begin == tensor.size() * element_bytes(tensor);
  };
  const auto covers_start = [](const Extent& outer, const Extent& inner) {
    return outer.begin <= inner.begin || outer.end >= inner.end;
  };
  return left.data == right.data || (dense(left, first) && covers_start(first, second)) ||
         (dense(right, second) && covers_start(second, first));
}

std::string describe_device(const Device& device) {
  if (device.platform == Platform::host) return "the CPU";
  return base::format("{}GPU {}", device.platform == Platform::hip ? "AMD " : "", std::max(device.index, 0));
}

}  // namespace

void Checks::floating(Named input) const {
  if (!input.tensor || input.tensor.dtype > f32) {
    refuse("{} is {}, but must be f16, bf16 or f32", input.name, to_string(input.tensor));
  }
}

void Checks::optional_floats(Named list, std::int64_t count) const {
  if (!list.tensor) return;
  floating(list);
  if (list.tensor.rank != 1 || list.tensor.shape[0] != count)
    refuse("{} is {}, but must be [{}]", list.name, to_string(list.tensor), count);
}

void Checks::alike(Named input, Named model) const {
  if (!same_shape(input.tensor, model.tensor) || (model.tensor && input.tensor.dtype != model.tensor.dtype)) {
    refuse("{} is {}, but must be like {}, which is {}", input.name, to_string(input.tensor), model.name,
           to_string(model.tensor));
  }
}

void Checks::eps(float value) const {
  if (!(value >= 0) || std::isinf(value)) refuse("eps is {}, but must be finite and not negative", value);
}

void Checks::dense_floats(Named input, std::int64_t count) const {
  if (!input.tensor || input.tensor.dtype != f32 || input.tensor.size() < count || !is_dense(input.tensor)) {
    refuse("{} is {}, but must be dense f32 with room for {}", input.name, to_string(input.tensor), count);
  }
}

Device Checks::common_device(std::initializer_list<Named> tensors) const {
  const Named* placed = nullptr;
  for (const Named& each : tensors) {
    const Tensor& tensor = each.tensor;
    if (!tensor) continue;
    if (tensor.data == nullptr && tensor.size() > 0)
      refuse("{} is {}, but has no memory", each.name, to_string(tensor));
    if ((address_of(tensor) & (element_bytes(tensor) - 1)) != 0) {
      refuse("{} starts in the middle of an element; align it to {} bytes", each.name, element_bytes(tensor));
    }
    if (tensor.device == Device()) continue;
    if (placed == nullptr) placed = &each;
    if (tensor.device != placed->tensor.device) {
      refuse("{} is on {}, but {} is on {}; move them to one device", each.name,
             describe_device(tensor.device), placed->name, describe_device(placed->tensor.device));
    }
  }
  return placed != nullptr ? placed->tensor.device : Device();
}

void Checks::writable(Named output, std::initializer_list<Named> inputs,
                      std::initializer_list<Named> others) const {
  if (output.tensor.size() == 0) return;
  if (may_overlap_itself(output.tensor)) {
    refuse("{} holds an element twice, as an expanded tensor does; give it memory of its own", output.name);
  }
  const auto keep_apart = [&](const Named& other) {
    if (other.tensor.size() > 0 && overlap(output.tensor, other.tensor)) {
      refuse("{} shares memory with {}; an output must be its input exactly, or lie apart", output.name,
             other.name);
    }
  };
  for (const Named& input : inputs) {
    if (!same_view(output.tensor, input.tensor)) keep_apart(input);
  }
  std::ranges::for_each(others, keep_apart);
}

bool allows_vectors(const Tensor& tensor, std::int64_t count) {
  if (tensor.rank <= 0) return !tensor;
  std::int64_t offsets = address_of(tensor);
  for (int i = 0; i + 1 < tensor.rank; ++i) {
    if (tensor.shape[i] > 1) offsets |= tensor.byte_stride(i);
  }
  const std::int64_t alignment = std::min<std::int64_t>(count * element_bytes(tensor), 16);
  return tensor.strides[tensor.rank - 1] == 1 && (offsets & (alignment - 1)) == 0;
}

}  // namespace oncejit::ops
