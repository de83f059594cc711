#include <cstdio>
#include <sstream>

#include <oncejit/oncejit.hpp>
#include <oncejit/ops/rope.hpp>

#if defined(WITH_SPDLOG)
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>
#endif

namespace {

/// A quarter turn takes each pair (x, y) to (-y, x).
bool rope_compiles_once(oncejit::Engine& jit) {
  using oncejit::f32;
  const oncejit::ops::Rope rope(jit);
  const std::array<float, 2> cos{0, 0};
  const std::array<float, 2> sin{1, 1};
  for (const std::int64_t seq_len : {1, 16, 17}) {
    std::vector<float> values;
    std::vector<float> turned;
    for (float x = 1; std::ssize(values) < 2 * seq_len; ++x) {
      values.insert(values.end(), {x, x + 0.5F});
      turned.insert(turned.end(), {-x - 0.5F, x});
    }
    const oncejit::ops::Tensor q(values.data(), f32, {1, 1, seq_len, 2});
    rope.forward({.q = q,
                  .cos = {cos.data(), f32, {seq_len, 2}, {0, 1}},
                  .sin = {sin.data(), f32, {seq_len, 2}, {0, 1}},
                  .q_out = q});
    jit.synchronize();
    if (values != turned) return false;
  }
  return jit.counters().compiles == 1;
}

bool errors_keep_their_type(oncejit::Engine& jit) try {
  static_cast<void>(jit.builtin("rope").specialize({{"T", 8}}));
  return false;
} catch (const oncejit::Error& error) {
  return error.code() == oncejit::Errc::invalid_argument;
}

int fail(const char* problem) {
  std::puts(problem);
  return 1;
}

}  // namespace

int main() {
#if defined(WITH_SPDLOG)
  // With the name of the library's own logger, which would clash in a shared registry.
  std::ostringstream lines;
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("oncejit", std::make_shared<spdlog::sinks::ostream_sink_mt>(lines)));
  spdlog::set_pattern("%v");
#endif
  oncejit::Engine jit({.cache_dir = "", .emulate = 32, .log_level = oncejit::LogLevel::info});
  if (!rope_compiles_once(jit)) return fail("RoPE was wrong, or compiled again");
  if (!errors_keep_their_type(jit)) return fail("an error lost its type");
#if defined(WITH_SPDLOG)
  spdlog::info("{} compile", jit.counters().compiles);
  if (lines.str() != "1 compile\n") return fail("the library used the program's logger");
#endif
}
