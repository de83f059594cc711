#pragma once

#include <string>
#include <vector>

#include <catch2/generators/catch_generators_range.hpp>

#include "support/sandbox.hpp"

namespace oncejit::test {

/// The body of a kernel that takes `(T* out, const T* in)`. Unless a backend is given, the test that makes
/// one runs once for each.
class KernelBody {
 public:
  explicit KernelBody(const std::string& body, const std::string& before = "", int backend = each_backend())
      : source_(before +
                "\n#pragma oncejit kernel body\n#pragma oncejit specialize T: i32 u32 i64 u64 f32 f64\n" +
                "template <class T> __global__ void body(T* out, const T* in) {\n" + body + "\n}\n"),
        engine_(sandbox_.options(backend)) {}

  [[nodiscard]] int lanes() const { return engine_.device().warp_size; }

  /// Gives `out`, which starts as `count` zeros.
  template <class T>
  std::vector<T> run(const Launch& launch, std::size_t count, const std::vector<T>& in = {T()}) {
    const Buffer out = engine_.upload(std::vector<T>(count));
    const Buffer input = engine_.upload(in);
    engine_.load_source("body", source_).specialize({{"T", out.dtype()}}).launch(launch, out, input);
    return out.read<T>();
  }

 private:
  static int each_backend() { return GENERATE(from_range(backends())); }

  std::string source_;
  Sandbox sandbox_;
  Engine engine_;
};

}  // namespace oncejit::test
