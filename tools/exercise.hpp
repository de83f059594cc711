#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <random>
#include <string_view>
#include <vector>

#include <oncejit/engine.hpp>
#include <oncejit/ops/tensor.hpp>

namespace oncejit::cli {

using Values = std::vector<double>;

/// A dense tensor on the device that repeats a pattern, which the host keeps.
struct Operand {
  operator const ops::Tensor&() const { return tensor; }
  [[nodiscard]] std::int64_t size() const { return tensor.size(); }

  /// `count` of the values that it was made with, from element `first`.
  [[nodiscard]] Values values(std::int64_t first, std::int64_t count) const;
  [[nodiscard]] Values values() const { return values(0, size()); }
  [[nodiscard]] Values row(std::int64_t index) const {
    return values(index * tensor.shape[tensor.rank - 1], tensor.shape[tensor.rank - 1]);
  }

  ops::Tensor tensor;
  Buffer* buffer = nullptr;
  Values pattern;
};

/// One run of an operation on seeded data: a small one that is checked, or a large one that is timed.
class Exercise {
 public:
  enum class Purpose : std::uint8_t { check, time };
  using Shape = std::initializer_list<std::int64_t>;

  Exercise(Engine& on, const DeviceInfo& where, Purpose purpose)
      : engine(on), device(where), purpose_(purpose) {}

  /// How many rows of this many bytes to take: a few to check, and to time, far more than a cache holds.
  [[nodiscard]] std::int64_t rows_of(std::int64_t bytes) const;
  [[nodiscard]] bool timed() const { return purpose_ == Purpose::time; }

  /// The bandwidth counts each byte of these three once. An input is uniform in ±`bound`, and an output NaN.
  const Operand& input(DType dtype, Shape shape, double bound = 1);
  const Operand& input(DType dtype, Shape shape, const Values& pattern);
  const Operand& output(DType dtype, Shape shape);
  const Operand& workspace(std::int64_t floats);

  void run(const std::function<void()>& launch);
  /// Throws `Errc::device` where a checked run's output is not within rounding of `reference()`.
  void expect(std::string_view name, const Operand& found, const std::function<Values()>& reference) const;

  /// A tensor's values on the device now, and the way to set them.
  static Values read(const Operand& operand);
  static void write(const Operand& operand, const Values& pattern);

  Engine& engine;
  const DeviceInfo& device;
  std::optional<std::uint64_t> bytes_per_second;

 private:
  Operand& allocate(DType dtype, Shape shape, Values pattern);

  Purpose purpose_;
  std::mt19937_64 random_{1};
  std::deque<Buffer> buffers_;
  std::deque<Operand> operands_;
  std::uint64_t bytes_ = 0;
};

struct Operation {
  const char* name;  // it starts with its template's
  void (*run)(Exercise&);
  bool worth_timing = true;
};

namespace reference {
/// Together, every built-in operation in each direction.
std::vector<Operation> layer_operations();
std::vector<Operation> loss_operations();
std::vector<Operation> serving_operations();
}  // namespace reference

}  // namespace oncejit::cli
