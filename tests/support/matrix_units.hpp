#pragma once

#include <catch2/generators/catch_generators_range.hpp>

#include "support/sandbox.hpp"

namespace oncejit::test {

/// A place to run kernels, with one kind of matrix instruction.
struct MatrixUnits {
  int backend;
  TemplateOptions options;

  /// The test that calls this runs once for each backend, and once more with RDNA3's instruction emulated.
  static MatrixUnits each() { return GENERATE(from_range(all())); }

 private:
  static std::vector<MatrixUnits> all() {
    std::vector<MatrixUnits> units;
    for (const int each : backends()) {
      units.push_back({each, {}});
      if (each == 32) units.push_back({each, {.compiler_options = {"-DONCEJIT_EMULATE_WMMA"}}});
    }
    return units;
  }
};

}  // namespace oncejit::test
