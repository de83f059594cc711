// Cross entropy of rows of logits against class labels, and its gradient. With z the (capped) logits, w the
// class weights, e the smoothing and L = log(sum(exp(z))), a row's loss is
//   (1 - e) w[label] (L - z[label]) + e / classes * sum(w (L - z)) + z_loss L^2.
//
// A row's threads stream over it once for L, keeping a running maximum, and once more for the gradient.
// Memory bandwidth bounds both. When one launch does both, the second pass runs backwards, to find the row in
// L2. Otherwise the blocks along y share a row, so that a few rows fill the GPU. The loss then takes a second
// launch, which joins the sums of a row's parts.
#include "cross_entropy_arguments.hpp"
#include "rows.cuh"

// clang-format off
#pragma oncejit kernel cross_entropy gradient_unit cross_entropy_total scale_gradient
#pragma oncejit specialize T: f16 bf16 f32
// clang-format on

using namespace oncejit;
using portable::CrossEntropyArguments;
using portable::GradientScale;
using portable::Labels;
using portable::RowStatistics;
using portable::RowSums;

constexpr int vectors = portable::cross_entropy_vectors;
constexpr u32 tiles_ahead = 2;  // how far the prefetches run ahead of the sums
constexpr float lowest_float = -3.4028234e38F;

ONCEJIT_DEVICE i64 label_of(const Labels& labels, u32 row) {
  const void* place = labels.data + row * labels.stride;
  return labels.wide ? *static_cast<const i64*>(place) : *static_cast<const i32*>(place);
}

ONCEJIT_DEVICE bool is_class(const Labels& labels, i64 label) {
  return label != labels.ignored && static_cast<u64>(label) < labels.classes;
}

ONCEJIT_DEVICE float weight_of(const Labels& labels, u32 label) {
  return labels.class_weights != nullptr && label < labels.classes ? labels.class_weights[label] : 1;
}

ONCEJIT_DEVICE float factor_of(const GradientScale& scale, u32 row) {
  const float upstream =
      scale.constant * (scale.upstream != nullptr ? scale.upstream[row * scale.stride] : 1);
  if (scale.divisor == nullptr) return upstream;
  return *scale.divisor == 0 ? 0 : upstream / *scale.divisor;  // no label counts, so there is no gradient
}

template <class T>
ONCEJIT_DEVICE float capped(float logit, float cap) {
  // A 16-bit logit's own rounding is as large as the approximation's error.
  return cap * (sizeof(T) == 4 ? tanhf(logit / cap) : quick_tanh(logit * quick_inverse(cap)));
}

// One token's logits, as a thread sees it.
template <class T>
struct Token {
  static constexpr int width = vector_width<T>;
  static constexpr int count = vectors * width;

  const CrossEntropyArguments& arguments;
  Row logits;
  u32 end;  // 0 for a row that is ignored

  ONCEJIT_DEVICE u32 tile_width() const { return blockDim.x * count; }
  ONCEJIT_DEVICE Columns columns_from(u32 start, u32 until) const {
    return {start + threadIdx.x * width, blockDim.x * width, until};
  }

  // Columns past the end come out as minus infinity.
  ONCEJIT_DEVICE void load(const Row& row, const Columns& columns, float (&z)[count]) const {
    Tile<T, vectors> tile;
    tile.load_eagerly(row, columns, -INFINITY);
#pragma unroll
    for (int i = 0; i < count; ++i) z[i] = tile[i / width][i % width];
    if (arguments.softcap == 0) return;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (columns.of(i / width) + i % width < columns.end) z[i] = capped<T>(z[i], arguments.softcap);
    }
  }

  ONCEJIT_DEVICE Columns part_from(u32 start, u32 until) const {
    const u32 first = blockIdx.y * arguments.part_width;
    return columns_from(first + start, min(first + arguments.part_width, until));
  }

  // The thread's columns of the block's part.
  ONCEJIT_DEVICE RowSums sum_columns(float pivot) const {
    RowSums own{lowest_float};
#pragma unroll 1
    for (Columns columns = part_from(0, end); columns.first < columns.end; columns.first += tile_width()) {
      float z[count];
      load(logits, columns, z);
      Tile<T, vectors>::prefetch(logits,
                                 {columns.first + tiles_ahead * tile_width(), columns.step, columns.end});
      const float before = own.maximum;
#pragma unroll
      for (int i = 0; i < count; ++i) own.maximum = fmaxf(own.maximum, z[i]);
      float halves[2] = {};  // short sums lose less beside a large term
#pragma unroll
      for (int i = 0; i < count; ++i) halves[i % 2] += exp_for<T>(z[i] - own.maximum);
      own.exponentials = fmaf(own.exponentials, exp_for<T>(before - own.maximum), halves[0] + halves[1]);
      if (arguments.smoothing == 0) continue;
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const u32 column = columns.of(i / width) + i % width;
        const float weight = weight_of(arguments.labels, column);
        if (column < columns.end) own.logits = fmaf(weight, z[i] - pivot, own.logits), own.weights += weight;
      }
    }
    return own;
  }

  // `parts` are the row's. Where each block takes only one, it leaves that there and gives nothing.
  ONCEJIT_DEVICE RowStatistics measure(u32 label, RowSums* parts) const {
    // Read before the barriers, since another thread may then write the gradient over it.
    float chosen = end > 0 ? *reinterpret_cast<const T*>(logits.start + label * logits.column_stride) : T(0);
    if (arguments.softcap != 0) chosen = capped<T>(chosen, arguments.softcap);
    const float pivot = chosen < lowest_float ? 0 : chosen;  // takes out an offset that all the logits share
    RowSums own{lowest_float};
    if (!arguments.joins) {
      own = sum_columns(pivot);
    } else if (end > 0 && threadIdx.x < arguments.parts) {
      own = parts[threadIdx.x];
    }
    float maximum[1] = {own.maximum};
    reduce_row(maximum, Max(), lowest_float, 0);
    float sums[3] = {own.exponentials * expf(own.maximum - maximum[0]), own.logits, own.weights};
    reduce_row(sums, Sum(), 0, 1);
    if (end == 0) return {};
    if (gridDim.y > 1) {
      if (threadIdx.x == 0) parts[blockIdx.y] = {maximum[0], sums[0], sums[1], sums[2]};
      return {};
    }

    const float log_sum = logf(sums[0]);
    const float whole = maximum[0] + log_sum;
    const float own_share = (1 - arguments.smoothing) * weight_of(arguments.labels, label);
    const float even_share = arguments.smoothing / end;
    return {maximum[0], log_sum, own_share + even_share * sums[2] + 2 * arguments.z_loss * whole,
            own_share * (maximum[0] - chosen + log_sum) +
                even_share * fmaf(sums[2], maximum[0] - pivot + log_sum, -sums[1]) +
                arguments.z_loss * whole * whole};
  }

  ONCEJIT_DEVICE void write_gradient(Row out, u32 label, const RowStatistics& statistics, float scale) const {
    const u32 classes = arguments.labels.classes;
    const float own_share = (1 - arguments.smoothing) * weight_of(arguments.labels, label);
    const float even_share = arguments.smoothing / classes;
    // No sum depends on the order here. So where an odd vocabulary leaves both rows off alignment alike, the
    // tiles start early by that much, and only those at the row's ends go element by element.
    const u32 offset = reinterpret_cast<u64>(out.start) % 16;
    const bool alignable = out.column_stride == sizeof(T) && logits.column_stride == sizeof(T) &&
                           reinterpret_cast<u64>(logits.start) % 16 == offset;
    const u32 early = alignable ? offset / sizeof(T) : 0;
    const bool ragged = alignable && !(out.vectorized && logits.vectorized);
    Row in = logits;
    const u32 tiles = (classes + early + tile_width() - 1) / tile_width();
    const u32 share = (tiles + gridDim.y - 1) / gridDim.y, first_tile = blockIdx.y * share;
#pragma unroll 1
    for (u32 tile = min(first_tile + share, tiles); tile-- > first_tile;) {
      const Columns columns = columns_from(tile * tile_width() - early, classes);
      if (ragged)
        in.vectorized = out.vectorized =
            columns.first < classes && columns.of(vectors - 1) + width <= classes;
      Tile<T, vectors> result = {};
      if (end > 0) {
        float z[count], gradients[count];
        load(in, columns, z);
        if (!arguments.measures && tile > first_tile)
          Tile<T, vectors>::prefetch(in, columns_from((tile - 1) * tile_width(), classes));
#pragma unroll
        for (int i = 0; i < count; ++i) {
          gradients[i] =
              statistics.softmax_factor * exp_for<T>(z[i] - statistics.maximum - statistics.log_sum);
          if (label - columns.of(i / width) == i % width) gradients[i] -= own_share;
        }
        if (arguments.smoothing != 0) {
#pragma unroll
          for (int i = 0; i < count; ++i)
            gradients[i] -= even_share * weight_of(arguments.labels, columns.of(i / width) + i % width);
        }
        if (arguments.softcap != 0) {
          const float inverse = 1 / arguments.softcap;
#pragma unroll
          for (int i = 0; i < count; ++i) gradients[i] *= fmaf(-z[i] * inverse, z[i] * inverse, 1);
        }
#pragma unroll
        for (int i = 0; i < count; i += 2)
          result[i / width].set_two(i % width, gradients[i] * scale, gradients[i + 1] * scale);
      }
      result.store(out, columns);
    }
  }
};

template <class T>
__global__ void __launch_bounds__(1024)
    cross_entropy(const __grid_constant__ CrossEntropyArguments arguments) {
  const u32 index = blockIdx.x * blockDim.y + threadIdx.y;
  const bool present = index < arguments.rows;
  const Labels& labels = arguments.labels;
  Token<T> token{arguments, plain_row(arguments.logits, index), 0};
  if (present && arguments.measures && !arguments.joins) {
    // The label comes first, and the logits need not wait for it.
    for (u32 tile = 0; tile < tiles_ahead; ++tile)
      Tile<T, vectors>::prefetch(token.logits, token.part_from(tile * token.tile_width(), labels.classes));
  }
  wait_for_previous_kernel();
  release_next_kernel();

  const i64 label = present ? label_of(labels, index) : labels.ignored;
  const bool counts = is_class(labels, label);
  if (threadIdx.x == 0)
    ONCEJIT_ASSERT(counts || label == labels.ignored,
                   "cross_entropy: a label is neither a class nor ignore_index");
  if (counts) token.end = labels.classes;

  RowStatistics statistics{};
  if (arguments.measures) {
    statistics = token.measure(static_cast<u32>(label), arguments.part_sums + u64{index} * arguments.parts);
    if (present && threadIdx.x == 0 && gridDim.y == 1) {
      arguments.statistics[index] = statistics;
      if (arguments.losses != nullptr) arguments.losses[index] = statistics.loss;
    }
  } else if (present) {
    statistics = arguments.statistics[index];
  }
  if (present && arguments.gradient.data != nullptr) {
    token.write_gradient(plain_row(arguments.gradient, index), static_cast<u32>(label), statistics,
                         factor_of(arguments.scale, index));
  }
}

// One block finds a unit in which weighted gradients fit f16, which alone has too small a range for them.
// None passes 32 units, and the z-loss's share adds at most L / 2. A class that is no label counts only
// through the smoothing: inverse frequencies give such a class a vast weight.
template <class T>
__global__ void __launch_bounds__(256)
    gradient_unit(u32 rows, Labels labels, float smoothing, float z_loss, float* unit) {
  if constexpr (detail::is_same<T, f16>) {
    constexpr float least = 1e-30F;  // weights may all be zero
    wait_for_previous_kernel();
    release_next_kernel();
    float largest[1] = {least}, smoothed[1] = {};
    for (u32 row = threadIdx.x; row < rows; row += blockDim.x) {
      const i64 label = label_of(labels, row);
      if (is_class(labels, label))
        largest[0] = fmaxf(largest[0], fabsf(weight_of(labels, static_cast<u32>(label))));
    }
    for (u32 label = threadIdx.x; smoothing != 0 && label < labels.classes; label += blockDim.x)
      smoothed[0] += smoothing / labels.classes * fabsf(weight_of(labels, label));
    reduce_row(largest, Max(), least, 0);
    reduce_row(smoothed, Sum(), 0, 1);
    if (threadIdx.x == 0) *unit = (largest[0] + smoothed[0]) / 32 + 4 * fabsf(z_loss);
  }
}

// One block adds up the rows' losses, and for a mean the weights of their labels, which it leaves in
// `divisor`. Where that holds the gradients' unit, it is left in that unit.
template <class T>
__global__ void __launch_bounds__(1024)
    cross_entropy_total(const RowStatistics* statistics, u32 rows, Labels labels, bool mean, bool has_unit,
                        float* loss, float* divisor) {
  wait_for_previous_kernel();
  release_next_kernel();
  double own[2] = {};  // a thread may add millions of rows
#pragma unroll 4
  for (u32 row = threadIdx.x; row < rows; row += blockDim.x) {
    const i64 label = label_of(labels, row);
    own[0] += statistics[row].loss;
    if (is_class(labels, label)) own[1] += weight_of(labels, static_cast<u32>(label));
  }
  float sums[2] = {static_cast<float>(own[0]), static_cast<float>(own[1])};
  reduce_row(sums, Sum(), 0, 0);
  if (threadIdx.x != 0) return;
  const float count = mean ? sums[1] : 1;
  *divisor = has_unit ? count / *divisor : count;
  if (loss != nullptr) *loss = sums[0] / count;
}

// Scales a gradient that was summed in float, and rounds it to T. Both are dense and 16-byte aligned.
template <class T>
__global__ void __launch_bounds__(256)
    scale_gradient(const float* sums, T* gradient, i64 count, GradientScale scale) {
  constexpr int width = vector_width<T>;
  const i64 first = (static_cast<i64>(blockIdx.x) * 256 + threadIdx.x) * width;
  wait_for_previous_kernel();
  release_next_kernel();
  // With no label to learn, the caller may divide by a count of zero. The gradient must still be zero.
  const auto scaled = [factor = factor_of(scale, 0)](float value) { return value == 0 ? 0 : value * factor; };
  if (first + width <= count) {
    const auto values = load<float, width>(sums + first);
    Vector<T> result;
#pragma unroll
    for (int j = 0; j < width; j += 2) result.set_two(j, scaled(values[j]), scaled(values[j + 1]));
    store(gradient + first, result);
  } else {
#pragma unroll 1
    for (i64 i = first; i < count; ++i) gradient[i] = scaled(sums[i]);
  }
}
