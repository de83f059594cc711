#pragma once

#include <algorithm>
#include <cmath>

#include <oncejit/ops/rope.hpp>

#include "gpu.hpp"

namespace bench {

/// bf16 q and k with 32 and 8 heads, made as `[batch, seq, heads, head_dim]` and transposed, in several sets
/// so that none is still in the L2 cache when its turn comes again.
class RopeProblem {
 public:
  RopeProblem(std::int64_t most_batch, std::int64_t most_seq, std::int64_t head_dim, int sets)
      : head_dim_(head_dim),
        table_size_(most_seq * head_dim),
        set_size_((80 * most_batch * table_size_) + (2 * table_size_) + 128),
        memory_(random_values(static_cast<std::size_t>(set_size_ * sets))) {
    // True rotations, or values that are rotated in place again and again would grow to infinity.
    std::vector<std::uint16_t> tables(static_cast<std::size_t>(2 * table_size_));
    for (std::int64_t i = 0; i < table_size_; ++i) {
      const std::int64_t token = i / head_dim;
      const double angle =
          static_cast<double>(token + 1) *
          std::pow(1e4, -2.0 * static_cast<double>(i % (head_dim / 2)) / static_cast<double>(head_dim));
      oncejit::write_float(oncejit::bf16, std::cos(angle), &tables[i]);
      oncejit::write_float(oncejit::bf16, std::sin(angle), &tables[table_size_ + i]);
    }
    for (int set = 0; set < sets; ++set) {
      BENCH_CUDA(cuMemcpyHtoD, reinterpret_cast<CUdeviceptr>(start_of(set)), tables.data(),
                 tables.size() * 2);
    }
    engine().synchronize();
  }

  /// `offset` moves q, k and their outputs by that many elements.
  [[nodiscard]] oncejit::ops::RopeArguments arguments(int set, std::int64_t batch, std::int64_t seq,
                                                      bool in_place, std::int64_t offset = 0) const {
    const std::uint16_t* next = start_of(set) + (2 * table_size_) + offset;
    const auto heads = [&](std::int64_t count) {
      const oncejit::ops::Tensor tensor(next, oncejit::bf16, {batch, seq, count, head_dim_});
      next += tensor.size();
      return tensor.transposed(1, 2);
    };
    oncejit::ops::RopeArguments made{.q = heads(32),
                                     .k = heads(8),
                                     .cos = {start_of(set), oncejit::bf16, {seq, head_dim_}},
                                     .sin = {start_of(set) + table_size_, oncejit::bf16, {seq, head_dim_}}};
    made.q_out = in_place ? made.q : heads(32);
    made.k_out = in_place ? made.k : heads(8);
    return made;
  }

  /// Runs one call, and compares the last head of k's last token with the definition.
  static void verify(const oncejit::ops::Rope& rope, const oncejit::ops::RopeArguments& given) {
    const auto last_row = [](oncejit::ops::Tensor tensor) {
      for (int i = 0; i + 1 < tensor.rank; ++i) tensor = tensor.sliced(i, tensor.shape[i] - 1, 1);
      std::vector<std::uint16_t> bits(static_cast<std::size_t>(tensor.size()));
      engine().synchronize();
      BENCH_CUDA(cuMemcpyDtoH, bits.data(), reinterpret_cast<CUdeviceptr>(tensor.data), bits.size() * 2);
      std::vector<double> row(bits.size());
      std::ranges::transform(bits, row.begin(),
                             [](std::uint16_t each) { return oncejit::read_float(oncejit::bf16, &each); });
      return row;
    };
    const auto x = last_row(given.k);
    const auto cos = last_row(given.cos);
    const auto sin = last_row(given.sin);
    rope.forward(given);
    const auto found = last_row(given.k_out);
    for (std::size_t i = 0, half = x.size() / 2; i < x.size(); ++i) {
      const double expected = (x[i] * cos[i]) + ((i < half ? -x[i + half] : x[i - half]) * sin[i]);
      if (!(std::abs(found[i] - expected) <= (std::abs(expected) / 256) + 1e-5))
        throw std::runtime_error("rope gave a wrong result");
    }
  }

 private:
  [[nodiscard]] const std::uint16_t* start_of(int set) const {
    return static_cast<const std::uint16_t*>(memory_.data()) + (set * set_size_);
  }

  std::int64_t head_dim_;
  std::int64_t table_size_;
  std::int64_t set_size_;
  oncejit::Buffer memory_;
};

}  // namespace bench
