#pragma once

#include <cstdint>

namespace server {

inline constexpr std::int64_t page_size = 16;

constexpr std::int64_t pages_for(std::int64_t tokens) { return (tokens + page_size - 1) / page_size; }

/// All memory is sized by these at the start.
struct Limits {
  std::int64_t max_length = 4096;      // of a prompt and its answer together
  std::int64_t max_batch = 64;         // sequences that run together
  std::int64_t max_queue = 256;        // requests that wait beyond those
  std::int64_t prompt_chunk = 512;     // the most tokens of one prompt in a step
  std::int64_t cache_tokens = 65'536;  // of all running sequences together

  /// A whole chunk fits beside one token of every other sequence.
  [[nodiscard]] std::int64_t step_tokens() const { return prompt_chunk + max_batch; }
  /// Room for the longest prompt with each token on an indented line.
  [[nodiscard]] std::int64_t body_bytes() const { return 4096 + (16 * max_length); }
};

}  // namespace server
