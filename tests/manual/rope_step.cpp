#include <catch2/catch_test_macros.hpp>

#include <oncejit/catch2.hpp>
#include <oncejit/oncejit.hpp>

// A block rotates one token of q, which is [batch, seq_len, 2 * blockDim.x].
constexpr const char* rope_source = R"(
#pragma oncejit kernel rope
__global__ void rope(float* q, const float* angles, int seq_len) {
  const float angle = angles[blockIdx.x % SEQ_LEN * blockDim.x + threadIdx.x];
  float* pair = q + 2 * (blockIdx.x * blockDim.x + threadIdx.x);
  const float x = pair[0], y = pair[1];
  pair[0] = x * cosf(angle) - y * sinf(angle);
  pair[1] = x * sinf(angle) + y * cosf(angle);
})";

TEST_CASE("a new sequence length does not compile") {
  oncejit::Engine jit({.emulate = 32});
  const auto step = [&](int seq_len) {
    const auto q = jit.upload(std::vector<float>(2 * seq_len * 64, 1));
    const auto angles = jit.upload(std::vector<float>(seq_len * 32, 0.5));
    const std::string length = "-DSEQ_LEN=" + std::to_string(seq_len);
    const auto rope = jit.load_source("rope", rope_source, {.compiler_options = {length}}).specialize();
    rope.launch({.grid = 2 * seq_len, .block = 32}, q, angles, seq_len);
  };
  CHECK_THAT(step, oncejit::testing::CompilesOnceFor({16, 17, 128}));
}
