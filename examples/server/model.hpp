// A Llama on the device: its weights, its paged cache, and one step of it.
#pragma once

#include <map>

#include <oncejit/ops/decode_step.hpp>
#include <oncejit/ops/gated.hpp>

#include "backend.hpp"
#include "checkpoint.hpp"
#include "limits.hpp"

namespace server {

/// One sequence's part in a step: a chunk of its prompt, or its newest token.
struct Piece {
  std::span<const std::int32_t> tokens;
  std::int32_t position = 0;            // of the first of them
  std::span<const std::int32_t> pages;  // all of the sequence's
};

class Model {
 public:
  Model(oncejit::Engine& engine, Backend& backend, Checkpoint checkpoint, const Limits& limits);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  /// Every specialization that a step can launch, whatever its shape.
  [[nodiscard]] std::vector<oncejit::Kernel> kernels() const;
  /// Records a step of each padded size. Call it once, before any `step`.
  void record_steps();

  /// Adds the pieces to the cache, and gives the likeliest token after each.
  std::vector<std::int32_t> step(std::span<const Piece> pieces);
  /// The logits after that piece of the last step.
  std::vector<float> logits(std::int64_t piece);

  [[nodiscard]] const Config& config() const { return config_; }

 private:
  struct Layer {
    Tensor attention_norm, qkv, q_norm, k_norm, attention_out, mlp_norm, gate_up, down;
    oncejit::ops::PagedCache cache;
  };

  /// Where each list lies in the one array of i32 that a step uploads. The block table is last, so that the
  /// upload can stop after the rows in use.
  struct InputLayout {
    explicit InputLayout(const Limits& limits);
    std::int64_t table_width, tokens, positions, slots, last_rows, lengths, offsets, table, size;
  };

  Tensor allocate(oncejit::DType dtype, std::initializer_list<std::int64_t> shape);
  void load_weights(Checkpoint& checkpoint);
  Tensor rope_table(double (*function)(double));

  void upload(std::span<const Piece> pieces);
  [[nodiscard]] Tensor input(std::int64_t start, std::int64_t count) const {
    return inputs_.sliced(0, start, count);
  }
  [[nodiscard]] oncejit::ops::PagedAttentionArguments attention_arguments(const Layer& layer,
                                                                          std::int64_t tokens) const;
  void forward(std::int64_t tokens);
  void attend(const Layer& layer, std::int64_t tokens);

  oncejit::Engine& engine_;
  Backend& backend_;
  Config config_;
  oncejit::DType dtype_;
  Limits limits_;
  InputLayout layout_;

  oncejit::ops::RmsNorm norm_{engine_};
  oncejit::ops::DecodeStep decode_step_{engine_};
  oncejit::ops::PagedAttention attention_{engine_};
  oncejit::ops::Gated gated_{engine_};
  oncejit::Kernel gather_rows_;

  std::vector<oncejit::Buffer> memory_;  // all that the tensors below view
  std::vector<Layer> layers_;
  Tensor embedding_, final_norm_, head_, cos_, sin_;
  Tensor inputs_, residual_, normed_, qkv_, attended_, workspace_, gate_up_, activated_, branch_, logits_,
      picked_;

  std::vector<std::int32_t> staged_;             // the host's copy of `inputs_`
  std::map<std::int64_t, Backend::Work> steps_;  // by their padded number of tokens
};

}  // namespace server
