#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <oncejit/engine.hpp>
#include <oncejit/ops/tensor.hpp>

namespace oncejit::ops {

enum class Reduction : std::uint8_t { mean, sum, none };

/// What is learnt, apart from the logits.
struct Objective {
  /// `[tokens]` of i32 or i64. One that is neither a class nor `ignore_index` is a device-side assertion.
  Tensor labels;
  /// Optional: dense f32 `[classes]`. A mean divides by the sum of the labels' weights.
  Tensor class_weights;
  Reduction reduction = Reduction::mean;
  std::int64_t ignore_index = -100;
  float label_smoothing = 0;
  /// The logits become `softcap * tanh(logits / softcap)`.
  std::optional<float> softcap;
  /// Adds `z_loss * logsumexp(logits)^2` to each token's loss.
  float z_loss = 0;
};

struct CrossEntropyArguments {
  /// `[tokens, classes]` of f16, bf16 or f32, with any strides.
  Tensor logits;
  Objective objective;
  /// Dense f32 of `CrossEntropy::statistics_size` elements, which forward fills. Backward reads only
  /// the first `statistics_size(tokens, 0)`; the rest is scratch.
  Tensor statistics;
  /// Forward's output, and backward's input as its gradient: f32, of one element or, unreduced, `[tokens]`.
  Tensor loss;
  /// Backward's output: like the logits, or the logits themselves.
  Tensor logits_gradient;
  Stream stream = nullptr;
};

/// Cross entropy against class labels, as PyTorch defines it. It compiles once for each dtype.
class ONCEJIT_API CrossEntropy {
 public:
  explicit CrossEntropy(Engine& engine) : CrossEntropy(engine.builtin("cross_entropy")) {}
  explicit CrossEntropy(Template cross_entropy) : template_(cross_entropy) {}

  void forward(const CrossEntropyArguments& arguments) const;
  void backward(const CrossEntropyArguments& arguments) const;
  /// Wide rows are summed in parts of at least this many classes.
  static constexpr std::int64_t part_classes = 32000;
  static constexpr std::int64_t statistics_size(std::int64_t tokens, std::int64_t classes) {
    return (4 * tokens * (1 + (classes / part_classes))) + 1;
  }

  [[nodiscard]] Kernel kernel(DType dtype) const { return template_.specialize({{"T", dtype}}); }

 private:
  Template template_;
};

/// A matrix product for the caller's BLAS to queue on the stream: `out = left @ right`, or `out +=` that,
/// summed in float. `out` is f32 for both gradients.
struct Product {
  enum class Kind : std::uint8_t { logits, hidden_gradient, weight_gradient };

  Kind kind = Kind::logits;
  std::int64_t first_token = 0;
  std::int64_t tokens = 0;
  Tensor left;
  Tensor right;
  Tensor out;
  bool accumulate = false;
};

struct LinearCrossEntropyArguments {
  /// `[tokens, width]` and `[classes, width]`, of one dtype.
  Tensor hidden;
  Tensor weight;
  Objective objective;
  /// Workspace: `[chunk, classes]` in that dtype. `chunk_tokens` gives a good size.
  Tensor logits;
  /// As for `CrossEntropy`.
  Tensor statistics;
  Tensor loss;
  /// Each optional: dense f32, shaped like hidden and weight. They get the gradients, still to be scaled.
  Tensor hidden_sums;
  Tensor weight_sums;
  /// The gradient of an unreduced loss, f32 `[tokens]`. The sums of such a loss need it, so they take a
  /// second call, once it is known.
  Tensor loss_gradient;
  std::function<void(const Product&)> multiply;
  Stream stream = nullptr;
};

struct LinearGradient {
  /// The hidden or the weight sums, and the statistics of the same call.
  Tensor sums;
  Tensor statistics;
  /// The gradient of a reduced loss, one f32. None for an unreduced one, whose sums hold it already.
  Tensor loss_gradient;
  /// Dense, shaped like the sums, in the dtype of hidden and weight.
  Tensor gradient;
  Stream stream = nullptr;
};

/// Cross entropy of `hidden @ weight^T`, a chunk of tokens at a time. Each chunk's logits become their own
/// gradient and are multiplied out at once, so the whole costs three products and nothing waits for the
/// device.
class ONCEJIT_API LinearCrossEntropy {
 public:
  explicit LinearCrossEntropy(Engine& engine) : template_(engine.builtin("cross_entropy")) {}

  void forward(const LinearCrossEntropyArguments& arguments) const;
  /// Scales sums into a gradient. Doing so last, in float, keeps a loss scale working for f16.
  void backward(const LinearGradient& arguments) const;
  static std::int64_t chunk_tokens(std::int64_t tokens);

 private:
  Template template_;
};

}  // namespace oncejit::ops
