#pragma once

#include <string_view>

#include <oncejit/oncejit.hpp>

namespace oncejit::test {

/// Each specialization writes its own number, so a launch shows which binary ran.
inline constexpr std::string_view mark_source = R"(#pragma oncejit kernel mark
#pragma oncejit specialize n: 1..32
#pragma oncejit specialize base: 7000 8000 tunable
template <int n, int base>
__global__ void mark(int* out) { *out = base + n; }
)";

inline Kernel marked(Engine& engine, int n) {
  return engine.load_source("mark", mark_source).specialize({{"n", n}});
}

inline int mark_of(Engine& engine, const Kernel& kernel) {
  const Buffer out = engine.allocate(i32, 1);
  kernel.launch({.grid = 1, .block = 1}, out);
  return out.read<int>().front();
}

}  // namespace oncejit::test
