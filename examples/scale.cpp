#include <iostream>

#include <oncejit/oncejit.hpp>

constexpr auto source = R"(
#pragma oncejit kernel scale
#pragma oncejit specialize T: f16 bf16 f32

template <class T>
__global__ void scale(T* values, float factor, long long count) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i < count) values[i] *= factor;
})";

int main() try {
  oncejit::Engine jit;
  const auto scale = jit.load_source("scale", source).specialize({{"T", oncejit::f32}});
  for (const int count : {1, 17, 1000}) {  // a shape is an argument, so none of these compiles again
    const auto values = jit.upload(std::vector<float>(count, 21));
    scale.launch({.grid = (count + 255) / 256, .block = 256}, values, 2.0F, count);
    std::cout << count << " values: " << values.read<float>().back() << '\n';
  }
  std::cout << "compiles: " << jit.counters().compiles << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
