// The emulator's memory is the process's own, and its work is done when the call returns.
#include <cstring>
#include <numeric>

#include "backend.hpp"

namespace server {
namespace {

void* element(const Tensor& matrix, std::int64_t row, std::int64_t column) {
  return static_cast<std::byte*>(matrix.data) + (row * matrix.byte_stride(0)) +
         (column * matrix.byte_stride(1));
}

void read_row(const Tensor& matrix, std::int64_t row, float* values) {
  for (std::int64_t column = 0; column < matrix.shape[1]; ++column)
    values[column] = static_cast<float>(oncejit::read_float(matrix.dtype, element(matrix, row, column)));
}

class HostBackend final : public Backend {
 public:
  [[nodiscard]] oncejit::Stream stream() const override { return nullptr; }

  void multiply(const Tensor& x, const Tensor& weight, const Tensor& out) override {
    const std::int64_t depth = x.shape[1];
    std::vector<float> rows(x.size());
    std::vector<float> weights(depth);
    for (std::int64_t row = 0; row < x.shape[0]; ++row) read_row(x, row, &rows[row * depth]);
    for (std::int64_t column = 0; column < weight.shape[0]; ++column) {
      read_row(weight, column, weights.data());
      for (std::int64_t row = 0; row < x.shape[0]; ++row) {
        const float sum = std::transform_reduce(weights.begin(), weights.end(), &rows[row * depth], 0.0F);
        oncejit::write_float(out.dtype, sum, element(out, row, column));
      }
    }
  }

  void upload(void* to, std::span<const std::byte> from) override {
    std::memcpy(to, from.data(), from.size());
  }
  void download(std::span<std::byte> to, const void* from) override {
    std::memcpy(to.data(), from, to.size());
  }
  Work record(Work work) override { return work; }
};

}  // namespace

std::unique_ptr<Backend> make_host_backend() { return std::make_unique<HostBackend>(); }

}  // namespace server
