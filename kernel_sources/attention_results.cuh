// How softmax-weighted sums over different tokens are joined, and become the output.
#pragma once

#include "attention_plan.cuh"

namespace oncejit::attention {

/// The largest logit where there is none. It is finite so that differences of two are never NaN.
constexpr float no_logit = -3e38F;

/// What brings two softmaxes to one scale. Every join goes through it, so that the bits do not depend on
/// whether a warp, a block or the merge makes the join. A side with no tokens changes nothing.
struct Join {
  float largest, first_weight, second_weight;

  Join() = default;
  ONCEJIT_DEVICE Join(float first_largest, float second_largest)
      : largest(fmaxf(first_largest, second_largest)),
        first_weight(quick_exp(first_largest - largest)),
        second_weight(quick_exp(second_largest - largest)) {}

  ONCEJIT_DEVICE float operator()(float first, float second) const {
    return fmaf(second, second_weight, first * first_weight);
  }
};

/// Four columns of one row, over some tokens.
struct Part {
  Vector<float, 4> sums{};  // of value * exp(logit - largest) * weight_boost
  float largest = no_logit;
  float total = 0;  // of exp(logit - largest)

  ONCEJIT_DEVICE void add(const Part& other) {
    const Join join(largest, other.largest);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = join(sums[i], other.sums[i]);
    total = join(total, other.total);
    largest = join.largest;
  }

  ONCEJIT_DEVICE Part shuffled(int source) const {
    Part other{{}, shuffle(largest, source), shuffle(total, source)};
#pragma unroll
    for (int i = 0; i < 4; ++i) other.sums[i] = shuffle(sums[i], source);
    return other;
  }
};

/// A row's partial results lie side by side, in the order of their tokens.
ONCEJIT_DEVICE float* first_part(const Arguments& arguments, u32 parts, u32 number, u32 query, u32 head) {
  const u64 row = static_cast<u64>(number) * arguments.heads.value + head;
  return arguments.parts + (row * arguments.parts_per_head + query * parts) * arguments.part_floats;
}

ONCEJIT_DEVICE void store_part(float* place, u32 column, const Part& part) {
  store(place + portable::attention_sector + column, part.sums);
  if (column < portable::attention_sector)
    store(place + column, Vector<float, 4>{{part.largest, part.total}});
}

ONCEJIT_DEVICE Part load_part(const float* place, u32 column) {
  const auto softmax = load<float, 2>(place);
  return {load<float, 4>(place + portable::attention_sector + column), softmax[0], softmax[1]};
}

/// `whole` covers all of the row's tokens. The sink joins here, and so counts once.
template <class Piece>
ONCEJIT_DEVICE void write_output(const Arguments& arguments, u32 token, u32 head, u32 column, Part whole) {
  if (arguments.sinks.data != nullptr) whole.add({{}, float_at(arguments.sinks, head, 0), 1});
  const float scale = float_at(arguments.cache.values.scales, divide(head, arguments.group).whole, 1);
  const float factor = whole.total == 0 ? 0 : scale * quick_inverse(whole.total * Piece::weight_boost);
  char* out = head_at(arguments.out, token, head);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i < arguments.head_dim)
      *reinterpret_cast<typename Piece::Query*>(out + (column + i) * arguments.out.column_stride) =
          whole.sums[i] * factor;
  }
  if (column == 0 && arguments.log_sum_exp.data != nullptr)
    *reinterpret_cast<float*>(head_at(arguments.log_sum_exp, token, head)) =
        whole.largest + __logf(whole.total);
}

}  // namespace oncejit::attention
