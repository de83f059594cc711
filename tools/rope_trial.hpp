#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include <oncejit/ops/rope.hpp>

namespace oncejit::cli {

struct Shape {
  std::int64_t batch = 0;
  std::int64_t seq = 0;
};

/// Runs RoPE as Llama 3 8B has it on seeded data, and checks the results against float64 on the host.
class RopeTrial {
 public:
  static constexpr std::int64_t q_heads = 32;
  static constexpr std::int64_t k_heads = 8;
  static constexpr std::int64_t head_dim = 128;

  /// Each step checks `sample_rows` random rows of head_dim values, and the first and last of q and of k.
  /// With `all_rows` it checks everything.
  RopeTrial(const Engine& engine, Shape largest, std::int64_t sample_rows);
  static constexpr std::int64_t all_rows = 0;

  /// Gives the time of `launch` and of the work that it queued. A wrong result throws.
  std::chrono::nanoseconds step(Shape shape, const std::function<void(const ops::RopeArguments&)>& launch);

  [[nodiscard]] std::uint64_t checked_values() const { return checked_values_; }

 private:
  std::vector<std::int64_t> choose_rows(Shape shape);
  void check_row(Shape shape, std::int64_t row);

  const Engine& engine_;
  std::int64_t sample_rows_;
  std::mt19937_64 random_{1};
  std::vector<std::uint16_t> pattern_;  // the input is this, over and over
  std::vector<std::uint16_t> angles_;   // [seq, 2, head_dim]: cos, then sin
  Buffer input_;                        // q, then k
  Buffer output_;
  Buffer tables_;
  std::uint64_t checked_values_ = 0;
};

}  // namespace oncejit::cli
