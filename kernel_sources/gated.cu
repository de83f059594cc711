// SwiGLU and GeGLU: out = activation(gate) * up, in float, rounded once. Backward works the activation out
// again, so forward saves nothing.
//
// A thread takes one 16-byte vector of each tensor. Memory bandwidth bounds the speed.
#include "gated_arguments.hpp"
#include "rows.cuh"

// clang-format off
#pragma oncejit kernel gated
#pragma oncejit specialize T: f16 bf16 f32
#pragma oncejit specialize activation: silu gelu_tanh gelu_erf
#pragma oncejit specialize block_size: 256 128 512 tunable
// clang-format on

using namespace oncejit;
using portable::GatedArguments;

enum Activation { silu, gelu_tanh, gelu_erf };

// Each activation is x * share(x), where the share rises from 0 to 1.
struct Share {
  float value;
  float slope;
};

template <class T, Activation activation>
ONCEJIT_DEVICE Share share_of(float x) {
  if constexpr (activation == gelu_erf) {
    return {0.5F * erfcf(x * -0.70710678F), 0.39894228F * exp_for<T>(-0.5F * x * x)};
  } else {
    // (1 + tanh(u)) / 2 is the logistic function of 2u. Its slope is 0 long before the square could overflow.
    const float square = fminf(x * x, 1e4F);
    const float argument = activation == silu ? x : x * fmaf(0.07135481627F, square, 1.5957691216F);
    const float steepness = activation == silu ? 1 : fmaf(0.21406444882F, square, 1.5957691216F);
    // The logistic function and 1 minus it, without the subtraction that would lose the smaller.
    const float ratio = exp_for<T>(-fabsf(argument));
    const float larger = inverse_for<T>(1 + ratio);
    const float smaller = ratio * larger;
    return {argument < 0 ? smaller : larger, larger * smaller * steepness};
  }
}

template <class T, Activation activation, int block_size>
__global__ void __launch_bounds__(block_size) gated(const __grid_constant__ GatedArguments arguments) {
  constexpr int width = vector_width<T>;
  const u32 thread = blockIdx.x * block_size + threadIdx.x;
  if (thread >= arguments.threads) return;
  const Quotient place = divide(thread, arguments.lanes);
  const Columns columns{place.rest * width, 0, arguments.space.width};
  const auto row = [&](const Rows& rows) {
    return row_at(arguments.space, rows, arguments.first_row + place.whole);
  };
  const Row gate_row = row(arguments.gate);
  const Row up_row = row(arguments.up);
  wait_for_previous_kernel();
  release_next_kernel();

  const bool backward = arguments.out_gradient.data != nullptr;
  Tile<T, 1> gate, up, upstream;
  gate.load(gate_row, columns);
  up.load(up_row, columns);
  if (backward) upstream.load(row(arguments.out_gradient), columns);

#pragma unroll
  for (int j = 0; j < width; j += 2) {
    float first[2], second[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float x = gate[0][j + i];
      const Share share = share_of<T, activation>(x);
      first[i] = x * share.value * up[0][j + i];
      if (backward) {
        first[i] = upstream[0][j + i] * (up[0][j + i] * fmaf(x, share.slope, share.value));
        second[i] = upstream[0][j + i] * (x * share.value);
      }
    }
    gate[0].set_two(j, first[0], first[1]);
    up[0].set_two(j, second[0], second[1]);
  }

  gate.store(row(arguments.out), columns);
  if (backward) up.store(row(arguments.up_gradient), columns);
}
