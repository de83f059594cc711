// How softmax-weighted sums over different tokens are joined, and become the output.
#pragma once

#include "attention_plan.cuh"

namespace oncejit::attention {

/// The largest logit where there is none. It is finite so that differences of two are never NaN.
constexpr float no_logit = -3e38F;

ONCEJIT_DEVICE float minus_infinity() { return __uint_as_float(0xff800000); }

/// Four columns of one row, over some tokens.
struct Part {
  Vector<float, 4> sums{};  // of value * exp(logit - largest)
  float largest = no_logit;
  float total = 0;  // of exp(logit - largest)

  ONCEJIT_DEVICE void add(const Part& other) {
    const float joint = fmaxf(largest, other.largest);
    const float own_weight = quick_exp(largest - joint), other_weight = quick_exp(other.largest - joint);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(sums[i], own_weight, other.sums[i] * other_weight);
    total = fmaf(total, own_weight, other.total * other_weight);
    largest = joint;
  }
};

/// A row's partial results lie side by side, in the order of the splits.
ONCEJIT_DEVICE float* first_part(const Arguments& arguments, const Sequence& sequence, u32 number, u32 query,
                                 u32 head) {
  const u64 row = static_cast<u64>(number) * arguments.heads.value + head;
  return arguments.parts + (row * arguments.parts_per_head + query * sequence.splits) * arguments.part_floats;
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
template <class T>
ONCEJIT_DEVICE void write_output(const Arguments& arguments, u32 token, u32 head, u32 column, Part whole) {
  whole.add({{}, float_at(arguments.sinks, head, minus_infinity()), 1});
  const float scale = float_at(arguments.cache.values.scales, divide(head, arguments.group).whole, 1);
  const float factor = whole.total == 0 ? 0 : scale * quick_inverse(whole.total);
  char* out = head_at(arguments.out, token, head);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i < arguments.head_dim)
      *reinterpret_cast<T*>(out + (column + i) * arguments.out.column_stride) = whole.sums[i] * factor;
  }
  if (column == 0 && arguments.log_sum_exp.data != nullptr)
    *reinterpret_cast<float*>(head_at(arguments.log_sum_exp, token, head)) =
        whole.largest + __logf(whole.total);
}

}  // namespace oncejit::attention
