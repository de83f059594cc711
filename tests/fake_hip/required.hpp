#pragma once

#include <catch2/catch_test_macros.hpp>

#include "base/environment.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {

/// The double's file. Where it could not be built, this ends the test as `require_compiler` does.
inline std::filesystem::path the_hip_double() {
  require_compiler(Platform::hip);
  auto file = build_dir() / "fake_hip/libamdhip64.so.6";
  constexpr const char* reason =
      "needs HIP's headers, from ROCm or from the Python environment of ./dev test";
  if (!exists(file) && base::environment("ONCEJIT_REQUIRE_COMPILERS")) FAIL(reason);
  if (!exists(file)) SKIP(reason);
  return file;
}

}  // namespace oncejit::test
