#include "rope_trial.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "wording.hpp"

namespace oncejit::cli {
namespace {

constexpr std::int64_t width = RopeTrial::head_dim;
constexpr std::size_t pattern_length = 262'139;  // a prime, so that no two nearby rows are alike
using Row = std::array<std::uint16_t, width>;

std::int64_t q_rows(Shape shape) { return shape.batch * RopeTrial::q_heads * shape.seq; }
std::int64_t rows(Shape shape) { return q_rows(shape) + (shape.batch * RopeTrial::k_heads * shape.seq); }

}  // namespace

RopeTrial::RopeTrial(const Engine& engine, Shape largest, std::int64_t sample_rows)
    : engine_(engine),
      sample_rows_(sample_rows),
      pattern_(pattern_length),
      angles_(largest.seq * 2 * width),
      input_(engine.allocate(bf16, rows(largest) * width)),
      output_(engine.allocate(bf16, input_.size())),
      tables_(engine.allocate(bf16, angles_.size())) {
  std::uniform_real_distribution<double> values(-1, 1);
  for (auto& element : pattern_) write_float(bf16, values(random_), &element);
  for (std::size_t first = 0; first < input_.size(); first += pattern_length) {
    const auto part = std::span(pattern_).first(std::min(pattern_length, input_.size() - first));
    input_.write_at(first, std::as_bytes(part));
  }
  for (std::int64_t token = 0; token < largest.seq; ++token) {
    for (std::int64_t column = 0; column < width; ++column) {
      const double frequency = std::pow(500'000.0, -2.0 * static_cast<double>(column % (width / 2)) / width);
      const double angle = static_cast<double>(token) * frequency;
      write_float(bf16, std::cos(angle), &angles_[(token * 2 * width) + column]);
      write_float(bf16, std::sin(angle), &angles_[(token * 2 * width) + width + column]);
    }
  }
  tables_.write(std::as_bytes(std::span(angles_)));
}

std::vector<std::int64_t> RopeTrial::choose_rows(Shape shape) {
  std::vector<std::int64_t> chosen(sample_rows_ == all_rows ? rows(shape) : sample_rows_);
  if (sample_rows_ == all_rows) {
    std::iota(chosen.begin(), chosen.end(), 0);
    return chosen;
  }
  for (auto& row : chosen) row = static_cast<std::int64_t>(random_() % rows(shape));
  chosen.insert(chosen.end(), {0, q_rows(shape) - 1, q_rows(shape), rows(shape) - 1});
  return chosen;
}

std::chrono::nanoseconds RopeTrial::step(Shape shape,
                                         const std::function<void(const ops::RopeArguments&)>& launch) {
  // An earlier step may have left the right answer in a row that this one fails to write.
  const auto chosen = choose_rows(shape);
  Row not_numbers;
  not_numbers.fill(0xffff);
  for (const std::int64_t row : chosen) output_.write_at(row * width, std::as_bytes(std::span(not_numbers)));

  const auto view = [&](const Buffer& buffer, std::int64_t first_row, std::int64_t heads) {
    return ops::Tensor(static_cast<std::uint16_t*>(buffer.data()) + (first_row * width), bf16,
                       {shape.batch, heads, shape.seq, width});
  };
  const ops::Tensor tables(tables_.data(), bf16, {shape.seq, 2 * width});
  const ops::RopeArguments arguments{.q = view(input_, 0, q_heads),
                                     .k = view(input_, q_rows(shape), k_heads),
                                     .cos = tables.sliced(1, 0, width),
                                     .sin = tables.sliced(1, width, width),
                                     .q_out = view(output_, 0, q_heads),
                                     .k_out = view(output_, q_rows(shape), k_heads)};
  const auto start = std::chrono::steady_clock::now();
  launch(arguments);
  engine_.synchronize();
  const auto time = std::chrono::steady_clock::now() - start;

  for (const std::int64_t row : chosen) check_row(shape, row);
  return time;
}

void RopeTrial::check_row(Shape shape, std::int64_t row) {
  Row found;
  output_.read_at(row * width, std::as_writable_bytes(std::span(found)));
  const auto input = [&](std::int64_t column) {
    return read_float(bf16, &pattern_[((row * width) + column) % pattern_length]);
  };
  const std::uint16_t* const angles = &angles_[row % shape.seq * 2 * width];
  for (std::int64_t column = 0; column < width; ++column) {
    const double partner = column < width / 2 ? -input(column + (width / 2)) : input(column - (width / 2));
    const double expected = (input(column) * read_float(bf16, &angles[column])) +
                            (partner * read_float(bf16, &angles[width + column]));
    // One rounding to bf16, after arithmetic in float on terms of at most 1.
    const double allowed = (std::abs(expected) * 0x1p-8) + 0x1p-22;
    const double value = read_float(bf16, &found[column]);
    if (std::abs(value - expected) <= allowed) continue;
    throw Error(
        Errc::device,
        format("rope gave a wrong result for batch {} and sequence length {}: row {}, column {} is {}, "
               "and the float64 reference has {}",
               shape.batch, shape.seq, row, column, value, expected));
  }
  checked_values_ += width;
}

}  // namespace oncejit::cli
