// One RoPE call with random data, and its float64 reference.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include <oncejit/ops/rope.hpp>

#include "base/text.hpp"
#include "support/test_tensor.hpp"

namespace oncejit::test {

enum class RopeLayout : std::uint8_t {
  dense,
  transposed,
  packed,
  off_by_one,
  sliced,
  every_other,
  reversed,
  expanded
};
enum class RopeTables : std::uint8_t { shared, batch_of_one, per_batch, positions_i32, positions_i64 };

struct RopeCase {
  DType dtype = bf16;
  DType table_dtype = bf16;
  std::int64_t batch = 2;
  std::int64_t q_heads = 5;
  std::int64_t k_heads = 2;
  std::int64_t seq = 7;
  std::int64_t head_dim = 64;
  std::int64_t rotary_dim = -1;  // all of head_dim
  RopeLayout layout = RopeLayout::transposed;
  RopeTables tables = RopeTables::per_batch;
  bool half_tables = false;
  bool interleaved = false;
  bool backward = false;
  bool in_place = false;

  [[nodiscard]] std::string text() const {
    return base::format(
        "{} (tables {}) [{}, {}+{}, {}, {}] rotary {} layout {} tables {} half {} interleaved {} backward {} "
        "in place {}",
        name_of(dtype), name_of(table_dtype), batch, q_heads, k_heads, seq, head_dim, rotary_dim,
        static_cast<int>(layout), static_cast<int>(tables), half_tables, interleaved, backward, in_place);
  }
};

class RopeRun {
 public:
  RopeRun(const Engine& engine, const RopeCase& given, std::mt19937& random)
      : case_(given),
        rotary_(given.rotary_dim < 0 ? given.head_dim : given.rotary_dim),
        width_(given.half_tables ? rotary_ / 2 : rotary_),
        rows_(given.tables >= RopeTables::positions_i32 ? 19 : given.seq),
        inputs_(engine, given.dtype, (2 * room()) + 16, random),
        outputs_(engine, given.dtype, room() + 16, random),
        // Unrelated values, with cos^2 + sin^2 far from 1 and halves that differ, are the hardest tables.
        angles_(engine, given.table_dtype, (2 * given.batch * rows_ * width_) + (2 * rows_ * width_) + 16,
                random, 1.5),
        rows_of_tokens_(static_cast<std::size_t>(given.batch * given.seq)),
        positions_(engine.allocate(i64, 0)) {
    arguments.q = input_view(given.q_heads, 0);
    arguments.k = input_view(given.k_heads, given.q_heads);
    const std::int64_t q_size = arguments.q.size();
    arguments.q_out =
        given.in_place ? arguments.q : outputs_.view({given.batch, given.q_heads, given.seq, given.head_dim});
    arguments.k_out = given.in_place
                          ? arguments.k
                          : outputs_.view({given.batch, given.seq, given.k_heads, given.head_dim}, {}, q_size)
                                .transposed(1, 2);
    arguments.interleaved = given.interleaved;
    if (given.half_tables) arguments.rotary_dim = rotary_;

    // cos and sin are the two halves of one table's rows, as servers keep them.
    Index shape{rows_, 2 * width_};
    if (given.tables == RopeTables::batch_of_one) shape.insert(shape.begin(), 1);
    if (given.tables == RopeTables::per_batch) shape.insert(shape.begin(), given.batch);
    const ops::Tensor both = angles_.view(shape, {}, given.layout == RopeLayout::off_by_one ? 1 : 0);
    arguments.cos = both.sliced(both.rank - 1, 0, width_);
    arguments.sin = both.sliced(both.rank - 1, width_, width_);

    if (given.tables >= RopeTables::positions_i32) {
      std::ranges::generate(rows_of_tokens_, [&] { return static_cast<std::int64_t>(random()) % rows_; });
      const std::vector<std::int32_t> narrow(rows_of_tokens_.begin(), rows_of_tokens_.end());
      positions_ =
          given.tables == RopeTables::positions_i32 ? engine.upload(narrow) : engine.upload(rows_of_tokens_);
      arguments.positions = {positions_.data(), positions_.dtype(), {given.batch, given.seq}};
    }
  }

  void run(const ops::Rope& rope) const {
    case_.backward ? rope.backward(arguments) : rope.forward(arguments);
  }

  /// Empty if every output is within one rounding of float64, and nothing else was written.
  [[nodiscard]] std::string faults() const {
    const TestMemory& written = case_.in_place ? inputs_ : outputs_;
    if (angles_.now() != angles_.before()) return "the tables changed";
    if (!case_.in_place && inputs_.now() != inputs_.before()) return "the inputs changed";
    std::vector<double> expected = written.before();
    std::vector<double> allowed(expected.size(), 0);
    expect(arguments.q, arguments.q_out, written, expected, allowed);
    expect(arguments.k, arguments.k_out, written, expected, allowed);
    const auto found = written.now();
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!(std::abs(found[i] - expected[i]) <= allowed[i]))
        return base::format("element {} is {}, not {}", i, found[i], expected[i]);
    }
    return "";
  }

  [[nodiscard]] std::vector<double> results() const { return (case_.in_place ? inputs_ : outputs_).now(); }

  ops::RopeArguments arguments;

 private:
  [[nodiscard]] std::int64_t room() const {
    return case_.batch * (case_.q_heads + case_.k_heads) * case_.seq * case_.head_dim;
  }

  /// `heads` heads of the input, after `skipped` others.
  [[nodiscard]] ops::Tensor input_view(std::int64_t heads, std::int64_t skipped) const {
    const auto& [batch, seq, dim] = std::tie(case_.batch, case_.seq, case_.head_dim);
    const std::int64_t before = batch * skipped * seq * dim;
    const Index shape{batch, heads, seq, dim};
    switch (case_.layout) {
      case RopeLayout::dense: return inputs_.view(shape, {}, before);
      case RopeLayout::transposed: return inputs_.view({batch, seq, heads, dim}, {}, before).transposed(1, 2);
      case RopeLayout::off_by_one: return inputs_.view(shape, {}, before + 1);
      case RopeLayout::sliced:
        return inputs_.view({batch, heads, 2 * seq, dim}, {}, 2 * before).sliced(2, seq / 2, seq);
      case RopeLayout::every_other:
        return inputs_.view(shape, {heads * seq * dim * 2, seq * dim * 2, dim * 2, 2}, 2 * before);
      case RopeLayout::expanded: return inputs_.view(shape, {0, 0, dim, 1}, before);
      case RopeLayout::reversed:
        return inputs_.view(shape, {heads * seq * dim, seq * dim, -dim, 1},
                            heads * batch * seq == 0 ? 0 : before + ((seq - 1) * dim));
      case RopeLayout::packed: break;
    }
    return inputs_.view({batch, seq, case_.q_heads + case_.k_heads, dim})
        .transposed(1, 2)
        .sliced(1, skipped, heads);
  }

  [[nodiscard]] double angle(const ops::Tensor& table, std::int64_t batch, std::int64_t token,
                             std::int64_t column) const {
    if (case_.half_tables) column = case_.interleaved ? column / 2 : column % width_;
    if (arguments.positions)
      return angles_.at(table, {rows_of_tokens_.at((batch * case_.seq) + token), column});
    return table.rank == 2 ? angles_.at(table, {token, column})
                           : angles_.at(table, {batch % table.shape[0], token, column});
  }

  /// The definition: y = x cos + rotate(x) sin, as a sparse matrix, which backward applies transposed.
  void expect(const ops::Tensor& in, const ops::Tensor& out, const TestMemory& written,
              std::vector<double>& expected, std::vector<double>& allowed) const {
    for (std::int64_t row = 0; row < in.shape[0] * in.shape[1] * in.shape[2]; ++row) {
      const std::int64_t token = row % case_.seq;
      const std::int64_t head = row / case_.seq % in.shape[1];
      const std::int64_t batch = row / case_.seq / in.shape[1];
      std::vector<double> sums(static_cast<std::size_t>(case_.head_dim));
      std::vector<double> sizes(sums.size());
      const auto add = [&](std::int64_t to, std::int64_t from, double weight) {
        if (case_.backward) std::swap(to, from);
        const double term = weight * inputs_.at(in, {batch, head, token, from});
        sums[to] += term;
        sizes[to] += std::abs(term);
      };
      for (std::int64_t column = 0; column < rotary_; ++column) {
        const bool first = case_.interleaved ? column % 2 == 0 : column < rotary_ / 2;
        const std::int64_t distance = case_.interleaved ? 1 : rotary_ / 2;
        add(column, column, angle(arguments.cos, batch, token, column));
        add(column, first ? column + distance : column - distance,
            (first ? -1 : 1) * angle(arguments.sin, batch, token, column));
      }
      for (std::int64_t column = 0; column < case_.head_dim; ++column) {
        const std::size_t at = written.place(out, {batch, head, token, column});
        const bool copied = column >= rotary_;
        expected.at(at) = copied ? inputs_.at(in, {batch, head, token, column}) : sums[column];
        allowed.at(at) =
            copied ? 0 : rounding_error(case_.dtype, sums[column]) + (2 * rounding_error(f32, sizes[column]));
      }
    }
  }

  RopeCase case_;
  std::int64_t rotary_;
  std::int64_t width_;
  std::int64_t rows_;
  TestMemory inputs_;
  TestMemory outputs_;
  TestMemory angles_;
  std::vector<std::int64_t> rows_of_tokens_;
  Buffer positions_;
};

}  // namespace oncejit::test
