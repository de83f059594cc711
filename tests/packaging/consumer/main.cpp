#include <oncejit/oncejit.hpp>

// Succeeds when a kernel that includes the prelude runs, and an error from the library is caught by its type.
int main() {
  oncejit::Engine jit({.cache_dir = "", .emulate = 32});
  const auto fill = jit.load_source("fill", R"(
    #include <oncejit/device.cuh>
    #pragma oncejit kernel fill
    #pragma oncejit specialize value: 7 9
    template <int value> __global__ void fill(int* out) { *out = value * oncejit::warp_size; })");

  int result = 0;
  fill.specialize({{"value", 7}}).launch({.grid = 1, .block = 1}, &result);
  jit.synchronize();
  if (result != 7 * 32) return 1;

  try {
    static_cast<void>(fill.specialize({{"value", 8}}));
  } catch (const oncejit::Error& error) {
    return error.code() == oncejit::Errc::invalid_argument ? 0 : 1;
  }
  return 1;
}
