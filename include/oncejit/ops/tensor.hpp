#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <oncejit/device.hpp>

namespace oncejit::ops {

/// A view of memory that the caller owns. Strides count elements, and may be zero or negative.
struct ONCEJIT_API Tensor {
  static constexpr std::size_t max_rank = 6;

  /// No tensor, for an argument that may be left out.
  Tensor() = default;
  /// With no strides, the last dimension is the densest and there are no gaps.
  Tensor(const void* memory, DType type, std::span<const std::int64_t> sizes,
         std::span<const std::int64_t> steps = {}, Device place = {});
  Tensor(const void* memory, DType type, std::initializer_list<std::int64_t> sizes,
         std::initializer_list<std::int64_t> steps = {}, Device place = {})
      : Tensor(memory, type, std::span(sizes), std::span(steps), place) {}

  explicit operator bool() const { return rank >= 0; }
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t byte_stride(int dimension) const {
    return strides[dimension] * static_cast<std::int64_t>(size_of(dtype));
  }

  /// The same memory with two dimensions swapped.
  [[nodiscard]] Tensor transposed(int first, int second) const;
  /// The same memory with one dimension cut down to `count` indices from `start`.
  [[nodiscard]] Tensor sliced(int dimension, std::int64_t start, std::int64_t count) const;

  void* data = nullptr;
  DType dtype = f32;
  int rank = -1;
  std::array<std::int64_t, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};
  Device device;
};

/// Whether its elements lie in order with no gaps.
ONCEJIT_API bool is_dense(const Tensor& tensor);

/// `bf16[2, 32, 128]`
ONCEJIT_API std::string to_string(const Tensor& tensor);

}  // namespace oncejit::ops
