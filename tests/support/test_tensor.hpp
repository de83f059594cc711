#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include <oncejit/engine.hpp>
#include <oncejit/ops/tensor.hpp>

namespace oncejit::test {

using Index = std::vector<std::int64_t>;

/// Device memory filled with random values, and a copy of it on the host. Tests take views of it.
class TestMemory {
 public:
  TestMemory(const Engine& engine, DType dtype, std::int64_t count, std::mt19937& random, double bound = 1);

  /// With no strides the view is dense. `offset` counts elements.
  [[nodiscard]] ops::Tensor view(const Index& shape, const Index& strides = {},
                                 std::int64_t offset = 0) const;

  /// An element of a view, as the host's copy has it.
  [[nodiscard]] double at(const ops::Tensor& view, std::initializer_list<std::int64_t> index) const;
  /// Its place in the memory, in elements.
  [[nodiscard]] std::size_t place(const ops::Tensor& view, std::initializer_list<std::int64_t> index) const;

  /// The host's copy: the values as they were made.
  [[nodiscard]] const std::vector<double>& before() const { return before_; }
  /// The values on the device now.
  [[nodiscard]] std::vector<double> now() const;

 private:
  Buffer buffer_;
  std::vector<double> before_;
};

/// The most that one rounding to `dtype` can change a value of this size.
double rounding_error(DType dtype, double value);

}  // namespace oncejit::test
