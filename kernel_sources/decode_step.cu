// What lies between a layer's projections and its attention: RMSNorm of the heads of q and k, their rotation
// by position, and the append of k and v to the paged cache. It rounds where the separate operations do.
//
// A thread takes eight columns of one head, and finds those that they pair with in shared memory. A decode
// batch is too small to fill the GPU, so what counts is the chain of dependent loads: position, then angles.
// With a long prompt it is the number of instructions.
#include "decode_step_arguments.hpp"
#include "paged.cuh"

// clang-format off
#pragma oncejit kernel decode_step
#pragma oncejit specialize T: f16 bf16
#pragma oncejit specialize Cache: same f8_e4m3 f8_e4m3fnuz f8_e5m2
#pragma oncejit expect sm_90 sm_100 sm_120: griddepcontrol.wait
// clang-format on

using namespace oncejit;
using portable::FloatType;
using Arguments = portable::DecodeStepArguments;

constexpr int width = portable::decode_step_columns;

// Eight values as they were loaded. Widening them there would make the thread wait for each load in turn.
struct Loaded {
  Vector<u32> first{}, second{};  // only f32 needs the second

  ONCEJIT_DEVICE Vector<float, width> widened(FloatType type) const {
    if (type == FloatType::bf16)
      return convert<float>(Vector<bf16>{{first[0], first[1], first[2], first[3]}});
    if (type == FloatType::f16) return convert<float>(Vector<f16>{{first[0], first[1], first[2], first[3]}});
    Vector<float, width> values;
#pragma unroll
    for (int i = 0; i < width; ++i) values[i] = __uint_as_float((i < 4 ? first : second)[i % 4]);
    return values;
  }
};

// Reads the columns `column_of(0)` to `column_of(7)`, but none from `count` on.
template <bool vectorized>
struct Reader {
  Loaded loaded;
  FloatType type;

  template <class ColumnOf>
  ONCEJIT_DEVICE Reader(const Floats& source, u32 row, int count, ColumnOf column_of)
      : type(vectorized ? source.type : FloatType::f32) {
    const char* start = source.data + row * source.row_stride;
    if constexpr (vectorized) {
      const auto* words = reinterpret_cast<const u32*>(start + column_of(0) * source.column_stride);
      if (count > 0) loaded.first = load(words);
      if (count > 0 && type == FloatType::f32) loaded.second = load(words + 4);
    } else {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        const float value =
            i < count ? read_float(start + column_of(i) * source.column_stride, source.type) : 0;
        (i < 4 ? loaded.first : loaded.second)[i % 4] = __float_as_uint(value);
      }
    }
  }

  ONCEJIT_DEVICE Vector<float, width> values() const { return loaded.widened(type); }
};

template <class Element, bool vectorized>
ONCEJIT_DEVICE void write(char* start, i64 stride, int count, const Vector<float, width>& values) {
  if constexpr (vectorized) {
    Vector<Element, width> vector;
#pragma unroll
    for (int i = 0; i < width; i += 2) vector.set_two(i, values[i], values[i + 1]);
    if (count > 0) store(reinterpret_cast<Element*>(start), vector);
  } else {
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (i < count) *reinterpret_cast<Element*>(start + i * stride) = values[i];
    }
  }
}

template <class T>
ONCEJIT_DEVICE void round_to(Vector<float, width>& values) {
  values = convert<float>(convert<T>(values));
}

template <class T>
ONCEJIT_DEVICE void normalize(const Arguments& arguments, Vector<float, width>& values, float inverse_rms,
                              const Vector<float, width>& weights) {
#pragma unroll
  for (int i = 0; i < width; ++i) values[i] *= inverse_rms;
  if (arguments.round_before_weight) round_to<T>(values);
#pragma unroll
  for (int i = 0; i < width; ++i) values[i] *= weights[i] + arguments.weight_offset;
  round_to<T>(values);
}

template <class T, class Element, bool vectorized>
ONCEJIT_DEVICE void step(const Arguments& arguments, float* staged) {
  // Threads past the end repeat the last head's work, to reach the barrier, and write nothing.
  const u32 thread = blockIdx.x * portable::decode_step_threads + threadIdx.x;
  const Quotient row =
      divide(min(thread, arguments.threads - 1) >> arguments.lane_shift, arguments.all_heads);
  const u32 token = arguments.first_token + row.whole;
  const int kind = (row.rest >= arguments.heads) + (row.rest >= arguments.heads + arguments.kv_heads);
  const u32 head = row.rest - (kind > 0 ? arguments.heads : 0) - (kind > 1 ? arguments.kv_heads : 0);
  const u32 first = thread % (1U << arguments.lane_shift) * width;
  const int count = arguments.head_dim - first;
  const int rotated = kind < 2 ? arguments.rotary_dim - first : 0;

  const bool interleaved = !vectorized && arguments.interleaved;
  const u32 half = arguments.rotary_dim / 2;
  const auto own = [&](int i) { return first + i; };
  const auto leads = [&](int i) { return interleaved ? i % 2 == 0 : own(vectorized ? 0 : i) < half; };
  const auto partner = [&](int i) { return own(i) + (leads(i) ? 1 : -1) * (interleaved ? 1 : half); };
  const auto angle = [&](int i) {
    return !arguments.half_tables ? own(i) : interleaved ? own(i) / 2 : min(own(i), partner(i));
  };

  wait_for_previous_kernel();
  release_next_kernel();
  const Integer position = integer_at(arguments.positions, token);
  const Integer slot = integer_at(arguments.slots, token);
  const Heads& input = arguments.inputs[kind];
  const Floats source{head_at(input, token, head), 0, input.column_stride,
                      detail::is_same<T, f16> ? FloatType::f16 : FloatType::bf16};
  const Reader<vectorized> x(source, 0, count, own);
  const Floats& weight = arguments.weights[kind];
  const bool normalizes = weight.data != nullptr;
  const Reader<vectorized> x_weight(weight, 0, normalizes ? count : 0, own);
  const Pages& pages = kind == 1 ? arguments.cache.keys : arguments.cache.values;
  const bool scaled = kind > 0 && pages.scales.data != nullptr;
  const float scale =
      scaled ? *reinterpret_cast<const float*>(pages.scales.data + head * pages.scales.column_stride) : 1;
  const bool has_angles = position.below(arguments.table_rows), padding = slot.negative(arguments.slots);
  ONCEJIT_REQUIRE(has_angles || padding, "decode_step: a position lies outside cos and sin");
  const Reader<vectorized> cos(arguments.cos, position.low, has_angles ? rotated : 0, angle);
  const Reader<vectorized> sin(arguments.sin, position.low, has_angles ? rotated : 0, angle);

  auto values = x.values();
  float squares = 0;
#pragma unroll
  for (int i = 0; i < width; ++i) squares = fmaf(values[i], values[i], squares);
#pragma unroll 1
  for (u32 mask = 1; mask < 1U << arguments.lane_shift; mask *= 2) squares += shuffle_xor(squares, mask);
  if (normalizes) {
    normalize<T>(arguments, values, rsqrtf(fmaf(squares, arguments.inverse_width, arguments.eps)),
                 x_weight.values());
  }
  store(staged, values);
  __syncthreads();
  if (rotated > 0) {
    const auto cosines = cos.values(), sines = sin.values();
    const float* head_start = staged - first;
    Vector<float, width> others;
    if (vectorized) others = load<float, width>(head_start + partner(0));
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (!vectorized && i >= rotated) continue;
      const float other = vectorized ? others[i] : head_start[partner(i)];
      values[i] = fmaf(values[i], cosines[i], (leads(i) ? -other : other) * sines[i]);
    }
  }
  if (thread >= arguments.threads) return;
  if (kind == 0) {
    const i64 stride = arguments.q_out.column_stride;
    write<T, vectorized>(head_at(arguments.q_out, token, head) + first * stride, stride, count, values);
  } else if (!padding) {
    const auto [page, place] = divide(slot.low, arguments.cache.page_size);
    ONCEJIT_REQUIRE(slot.below(1U << 31) && page < arguments.cache.pages,
                    "decode_step: a slot lies outside the cache");
    if (scaled || sizeof(Element) == 1) round_to<T>(values);
    if (scaled) {
#pragma unroll
      for (int i = 0; i < width; ++i) values[i] /= scale;
    }
    write<Element, vectorized>(pages.data + offset_in(pages, page, place, head) + first * pages.column_stride,
                               pages.column_stride, count, values);
  }
}

template <class T, class Cache>
__global__ void __launch_bounds__(portable::decode_step_threads)
    decode_step(const __grid_constant__ Arguments arguments) {
  using Element = typename CacheElement<T, Cache>::Type;
  alignas(16) __shared__ float staged[portable::decode_step_threads * width];
  float* own = staged + threadIdx.x * width;
  arguments.vectorized ? step<T, Element, true>(arguments, own) : step<T, Element, false>(arguments, own);
}
