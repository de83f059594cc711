#include "support/test_tensor.hpp"

#include <algorithm>
#include <cmath>

namespace oncejit::test {

TestMemory::TestMemory(const Engine& engine, DType dtype, std::int64_t count, std::mt19937& random,
                       double bound)
    : buffer_(engine.allocate(dtype, static_cast<std::size_t>(count))) {
  std::uniform_real_distribution<double> values(-bound, bound);
  std::vector<std::byte> bytes(buffer_.size_bytes());
  for (std::size_t at = 0; at < bytes.size(); at += size_of(dtype))
    write_float(dtype, values(random), &bytes[at]);
  buffer_.write(bytes);
  before_ = now();
}

ops::Tensor TestMemory::view(const Index& shape, const Index& strides, std::int64_t offset) const {
  return {static_cast<std::byte*>(buffer_.data()) +
              (offset * static_cast<std::int64_t>(size_of(buffer_.dtype()))),
          buffer_.dtype(), shape, strides};
}

std::size_t TestMemory::place(const ops::Tensor& view, std::initializer_list<std::int64_t> index) const {
  std::int64_t element = (static_cast<std::byte*>(view.data) - static_cast<std::byte*>(buffer_.data())) /
                         static_cast<std::int64_t>(size_of(view.dtype));
  const std::int64_t* stride = view.strides.data();
  for (const auto each : index) element += each * *stride++;
  return static_cast<std::size_t>(element);
}

double TestMemory::at(const ops::Tensor& view, std::initializer_list<std::int64_t> index) const {
  return before_.at(place(view, index));
}

std::vector<double> TestMemory::now() const {
  const auto bytes = buffer_.read<std::byte>();
  const DType dtype = buffer_.dtype();
  std::vector<double> values(buffer_.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = read_float(dtype, &bytes[i * size_of(dtype)]);
  return values;
}

double rounding_error(DType dtype, double value) {
  if (dtype == f16) return std::max(std::abs(value) * 0x1p-11, 0x1p-25);
  return std::abs(value) * (dtype == bf16 ? 0x1p-8 : 0x1p-24);
}

}  // namespace oncejit::test
