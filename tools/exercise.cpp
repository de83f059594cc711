#include "exercise.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "wording.hpp"

namespace oncejit::cli {
namespace {

constexpr std::int64_t longest_pattern = 16'381;  // a prime, so that no two nearby rows are alike

}  // namespace

Values Operand::values(std::int64_t first, std::int64_t count) const {
  Values part(count);
  for (std::int64_t i = 0; i < count; ++i) part[i] = pattern[(first + i) % pattern.size()];
  return part;
}

// An MI300X has 256 MiB of cache for 304 multiprocessors.
std::int64_t Exercise::rows_of(std::int64_t bytes) const {
  return timed() ? std::max<std::int64_t>(device.multiprocessors * (std::int64_t{2} << 20) / bytes, 1) : 5;
}

Operand& Exercise::allocate(DType dtype, Shape shape, Values pattern) {
  const Device place(device.target.platform(), device.index);
  Buffer& buffer =
      buffers_.emplace_back(engine.allocate(dtype, ops::Tensor(nullptr, dtype, shape).size(), place));
  Operand& made =
      operands_.emplace_back(Operand{{buffer.data(), dtype, shape, {}, place}, &buffer, std::move(pattern)});
  write(made, made.pattern);
  return made;
}

const Operand& Exercise::input(DType dtype, Shape shape, const Values& pattern) {
  const Operand& made = allocate(dtype, shape, pattern);
  bytes_ += made.buffer->size_bytes();
  return made;
}

const Operand& Exercise::input(DType dtype, Shape shape, double bound) {
  Values pattern(std::min(ops::Tensor(nullptr, dtype, shape).size(), longest_pattern));
  std::uniform_real_distribution<double> uniform(-bound, bound);
  for (double& value : pattern) {
    std::uint64_t bits = 0;
    write_float(dtype, uniform(random_), &bits);
    value = read_float(dtype, &bits);
  }
  return input(dtype, shape, pattern);
}

const Operand& Exercise::output(DType dtype, Shape shape) {
  return input(dtype, shape, Values{std::numeric_limits<double>::quiet_NaN()});
}

const Operand& Exercise::workspace(std::int64_t floats) {
  return allocate(f32, {floats}, {std::numeric_limits<double>::quiet_NaN()});
}

void Exercise::write(const Operand& operand, const Values& pattern) {
  const std::size_t size = size_of(operand.tensor.dtype);
  std::vector<std::byte> bytes(pattern.size() * size);
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (is_float(operand.tensor.dtype)) {
      write_float(operand.tensor.dtype, pattern[i], &bytes[i * size]);
    } else {
      const auto integer = static_cast<std::int64_t>(pattern[i]);
      std::memcpy(&bytes[i * size], &integer, size);
    }
  }
  // Each copy waits for the device, so they are made large.
  const std::size_t total = operand.buffer->size_bytes();
  while (bytes.size() < std::min<std::size_t>(total, 8U << 20U)) {
    bytes.resize(2 * bytes.size());
    std::copy_n(bytes.begin(), bytes.size() / 2, bytes.begin() + std::ssize(bytes) / 2);
  }
  for (std::size_t at = 0; at < total; at += bytes.size())
    operand.buffer->write_at(at / size, std::span(bytes).first(std::min(bytes.size(), total - at)));
}

Values Exercise::read(const Operand& operand) {
  const auto bytes = operand.buffer->read<std::byte>();
  Values values(operand.buffer->size());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = read_float(operand.tensor.dtype, &bytes[i * size_of(operand.tensor.dtype)]);
  return values;
}

void Exercise::run(const std::function<void()>& launch) {
  const auto repeat = [&](int count) {
    return std::chrono::duration<double>(time_on(device, nullptr, [&] {
      for (int i = 0; i < count; ++i) launch();
    }));
  };
  repeat(1);
  if (!timed()) return;
  constexpr int launches = 20;
  repeat(launches);  // an idle GPU raises its clocks
  bytes_per_second = std::llround(static_cast<double>(bytes_) * launches / repeat(launches).count());
}

void Exercise::expect(std::string_view name, const Operand& found,
                      const std::function<Values()>& reference) const {
  if (timed()) return;
  const Values expected = reference();
  const Values values = read(found);
  // A few roundings, of the value itself or of terms that are as large as the values are on average.
  const double share = found.tensor.dtype == f32 ? 0x1p-12 : 0x1p-6;
  double typical = 0;
  for (const double value : expected) typical += std::abs(value) / static_cast<double>(expected.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - expected.at(i)) <= share * (std::abs(expected[i]) + typical)) continue;
    throw Error(Errc::device, format("element {} of {} is {:.6g}, and float64 gives {:.6g}", i, name,
                                     values[i], expected[i]));
  }
}

}  // namespace oncejit::cli
