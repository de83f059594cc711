#include "model.hpp"

#include <algorithm>
#include <cmath>

namespace server {
namespace {

using oncejit::f32;
using oncejit::i32;

/// The text of tokens.cu, which the build quotes.
constexpr std::string_view tokens_source =
#include "tokens_source.inc"
    ;

Tensor first_rows(const Tensor& matrix, std::int64_t count) { return matrix.sliced(0, 0, count); }

Tensor split_into_heads(const Tensor& matrix, std::int64_t head_dim) {
  return {matrix.data, matrix.dtype, {matrix.shape[0], matrix.shape[1] / head_dim, head_dim}};
}

/// Small steps are bound by reading the weights, so padding them costs little. Large ones grow by a tile.
std::int64_t next_step_size(std::int64_t tokens) {
  if (tokens < 16) return 2 * tokens;
  return tokens + (tokens < 128 ? 16 : 64);
}

}  // namespace

Model::InputLayout::InputLayout(const Limits& limits)
    : table_width(pages_for(limits.max_length)),
      tokens(0),
      positions(tokens + limits.step_tokens()),
      slots(positions + limits.step_tokens()),
      last_rows(slots + limits.step_tokens()),
      lengths(last_rows + limits.max_batch),
      offsets(lengths + limits.max_batch),
      table(offsets + limits.max_batch + 1),
      size(table + (limits.max_batch * table_width)) {}

Model::Model(oncejit::Engine& engine, Backend& backend, Checkpoint checkpoint, const Limits& limits)
    : engine_(engine),
      backend_(backend),
      config_(checkpoint.config()),
      dtype_(checkpoint.dtype()),
      limits_(limits),
      layout_(limits),
      gather_rows_(engine.load_source("tokens", tokens_source).specialize()),
      staged_(layout_.size) {
  load_weights(checkpoint);
  cos_ = rope_table([](double angle) { return std::cos(angle); });
  sin_ = rope_table([](double angle) { return std::sin(angle); });
  const auto cache = [&] {
    return allocate(dtype_, {pages_for(limits.cache_tokens), config_.kv_heads, page_size, config_.head_dim})
        .transposed(1, 2);  // so that the part of a page that one head reads has no gaps
  };
  for (Layer& layer : layers_) layer.cache = {.k = cache(), .v = cache()};

  const std::int64_t tokens = limits.step_tokens();
  inputs_ = allocate(i32, {layout_.size});
  for (Tensor* rows : {&residual_, &normed_, &branch_}) *rows = allocate(dtype_, {tokens, config_.hidden});
  qkv_ = allocate(dtype_, {tokens, layers_[0].qkv.shape[0]});
  attended_ = allocate(dtype_, {tokens, config_.heads * config_.head_dim});
  gate_up_ = allocate(dtype_, {tokens, 2 * config_.intermediate});
  activated_ = allocate(dtype_, {tokens, config_.intermediate});
  logits_ = allocate(f32, {limits.max_batch, config_.vocabulary});
  picked_ = allocate(i32, {limits.max_batch});
  workspace_ =
      allocate(f32, {oncejit::ops::PagedAttention::workspace_size(attention_arguments(layers_[0], tokens))});
}

Tensor Model::allocate(oncejit::DType dtype, std::initializer_list<std::int64_t> shape) {
  Tensor tensor(nullptr, dtype, shape);
  tensor.data = memory_.emplace_back(engine_.allocate(dtype, tensor.size())).data();
  return tensor;
}

void Model::load_weights(Checkpoint& checkpoint) {
  const auto norm = [&](const std::string& name, std::int64_t width) {
    const auto bytes = checkpoint.take(name + ".weight", {width});
    const Tensor weight = allocate(dtype_, {width});
    memory_.back().write(bytes);
    return weight;
  };
  // Projections of one input are stacked, so that they take one product.
  const auto matrix = [&](const std::vector<std::pair<std::string, std::int64_t>>& parts,
                          std::int64_t width) {
    std::int64_t all_rows = 0;
    for (const auto& [name, rows] : parts) all_rows += rows;
    const Tensor weight = allocate(dtype_, {all_rows, width});
    for (std::int64_t first_row = 0; const auto& [name, rows] : parts) {
      memory_.back().write_at(first_row * width, checkpoint.take(name + ".weight", {rows, width}));
      first_row += rows;
    }
    return weight;
  };

  const std::int64_t hidden = config_.hidden;
  const std::int64_t inner = config_.intermediate;
  const std::int64_t q_width = config_.heads * config_.head_dim;
  const std::int64_t kv_width = config_.kv_heads * config_.head_dim;
  embedding_ = matrix({{"model.embed_tokens", config_.vocabulary}}, hidden);
  head_ = config_.tied_head ? embedding_ : matrix({{"lm_head", config_.vocabulary}}, hidden);
  final_norm_ = norm("model.norm", hidden);
  for (std::int64_t index = 0; index < config_.layers; ++index) {
    const std::string layer = "model.layers." + std::to_string(index) + ".";
    const std::string attention = layer + "self_attn.";
    layers_.push_back(
        {.attention_norm = norm(layer + "input_layernorm", hidden),
         .qkv = matrix({{attention + "q_proj", q_width},
                        {attention + "k_proj", kv_width},
                        {attention + "v_proj", kv_width}},
                       hidden),
         .q_norm = config_.head_norms ? norm(attention + "q_norm", config_.head_dim) : Tensor(),
         .k_norm = config_.head_norms ? norm(attention + "k_norm", config_.head_dim) : Tensor(),
         .attention_out = matrix({{attention + "o_proj", hidden}}, q_width),
         .mlp_norm = norm(layer + "post_attention_layernorm", hidden),
         .gate_up = matrix({{layer + "mlp.gate_proj", inner}, {layer + "mlp.up_proj", inner}}, hidden),
         .down = matrix({{layer + "mlp.down_proj", hidden}}, inner)});
  }
  checkpoint.refuse_leftovers();
}

Tensor Model::rope_table(double (*function)(double)) {
  std::vector<float> values;
  for (std::int64_t position = 0; position < limits_.max_length; ++position) {
    for (const double frequency : config_.frequencies)
      values.push_back(static_cast<float>(function(static_cast<double>(position) * frequency)));
  }
  return {
      memory_.emplace_back(engine_.upload(values)).data(), f32, {limits_.max_length, config_.head_dim / 2}};
}

std::vector<oncejit::Kernel> Model::kernels() const {
  return {attention_.kernel(dtype_, dtype_, config_.head_dim), decode_step_.kernel(dtype_, dtype_),
          norm_.kernel(dtype_, dtype_), gated_.kernel(dtype_, oncejit::ops::Activation::silu), gather_rows_};
}

void Model::record_steps() {
  upload({});  // all padding, so that recording writes nothing to the cache
  for (std::int64_t size = 1; !steps_.contains(limits_.step_tokens()); size = next_step_size(size)) {
    const std::int64_t tokens = std::min(size, limits_.step_tokens());
    steps_[tokens] = backend_.record([this, tokens] { forward(tokens); });
  }
}

std::vector<std::int32_t> Model::step(std::span<const Piece> pieces) {
  upload(pieces);
  const std::int64_t tokens = staged_[layout_.offsets + limits_.max_batch];
  steps_.lower_bound(tokens)->second();
  std::vector<std::int32_t> picked(pieces.size());
  backend_.download(std::as_writable_bytes(std::span(picked)), picked_.data);
  return picked;
}

std::vector<float> Model::logits(std::int64_t piece) {
  std::vector<float> values(config_.vocabulary);
  backend_.download(std::as_writable_bytes(std::span(values)), logits_.sliced(0, piece, 1).data);
  return values;
}

// Lengths reach the device only through this array. Padding is token 0 with no slot, and sequences of length
// 0.
void Model::upload(std::span<const Piece> pieces) {
  std::fill_n(staged_.begin(), layout_.table, 0);
  std::fill_n(&staged_[layout_.slots], limits_.step_tokens(), -1);
  std::int32_t row = 0;
  for (std::int64_t sequence = 0; sequence < limits_.max_batch; ++sequence) {
    if (sequence < std::ssize(pieces)) {
      const Piece& piece = pieces[sequence];
      std::int32_t position = piece.position;
      for (const std::int32_t token : piece.tokens) {
        staged_[layout_.tokens + row] = token;
        staged_[layout_.positions + row] = position;
        staged_[layout_.slots + row] = static_cast<std::int32_t>(
            (piece.pages[position / page_size] * page_size) + (position % page_size));
        ++row, ++position;
      }
      staged_[layout_.last_rows + sequence] = row - 1;
      staged_[layout_.lengths + sequence] = position;
      std::ranges::copy(piece.pages, &staged_[layout_.table + (sequence * layout_.table_width)]);
    }
    staged_[layout_.offsets + sequence + 1] = row;
  }
  const std::size_t used = layout_.table + (pieces.size() * layout_.table_width);
  backend_.upload(inputs_.data, std::as_bytes(std::span(staged_).first(used)));
}

oncejit::ops::PagedAttentionArguments Model::attention_arguments(const Layer& layer,
                                                                 std::int64_t tokens) const {
  const std::int64_t sequences = std::min(tokens, limits_.max_batch);
  return {.q = split_into_heads(first_rows(qkv_, tokens), config_.head_dim).sliced(1, 0, config_.heads),
          .cache = layer.cache,
          .block_table = {input(layout_.table, 0).data, i32, {sequences, layout_.table_width}},
          .seq_lens = input(layout_.lengths, sequences),
          .query_offsets = input(layout_.offsets, sequences + 1),
          .out = split_into_heads(first_rows(attended_, tokens), config_.head_dim),
          .workspace = workspace_,
          .window = config_.window,
          .stream = backend_.stream()};
}

void Model::attend(const Layer& layer, std::int64_t tokens) {
  const auto attention = attention_arguments(layer, tokens);
  const Tensor heads = split_into_heads(first_rows(qkv_, tokens), config_.head_dim);
  decode_step_.forward({.q = attention.q,
                        .k = heads.sliced(1, config_.heads, config_.kv_heads),
                        .v = heads.sliced(1, config_.heads + config_.kv_heads, config_.kv_heads),
                        .q_weight = layer.q_norm,
                        .k_weight = layer.k_norm,
                        .cos = cos_,
                        .sin = sin_,
                        .positions = input(layout_.positions, tokens),
                        .slots = input(layout_.slots, tokens),
                        .cache = layer.cache,
                        .q_out = attention.q,
                        .eps = config_.eps,
                        .rotary_dim = config_.head_dim,
                        .stream = backend_.stream()});
  attention_.forward(attention);
}

// This only queues work, and reads nothing back, so it can be captured.
void Model::forward(std::int64_t tokens) {
  auto* const stream = backend_.stream();
  const Tensor residual = first_rows(residual_, tokens);
  const Tensor normed = first_rows(normed_, tokens);
  const Tensor branch = first_rows(branch_, tokens);
  const Tensor gate_up = first_rows(gate_up_, tokens);
  const Tensor activated = first_rows(activated_, tokens);
  const auto gather = [&](const Tensor& out, const Tensor& table, std::int64_t rows) {
    gather_rows_.launch(
        {.grid = out.shape[0], .block = std::min<std::int64_t>(config_.hidden, 1024), .stream = stream},
        out.data, table.data, input(rows, 0).data, config_.hidden);
  };
  const auto add_branch_and_normalize = [&](const Tensor& weight) {
    norm_.forward({.x = branch,
                   .weight = weight,
                   .out = normed,
                   .residual = residual,
                   .sum = residual,
                   .eps = config_.eps,
                   .stream = stream});
  };

  gather(residual, embedding_, layout_.tokens);
  norm_.forward({.x = residual,
                 .weight = layers_[0].attention_norm,
                 .out = normed,
                 .eps = config_.eps,
                 .stream = stream});
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    backend_.multiply(normed, layer.qkv, first_rows(qkv_, tokens));
    attend(layer, tokens);
    backend_.multiply(first_rows(attended_, tokens), layer.attention_out, branch);
    add_branch_and_normalize(layer.mlp_norm);
    backend_.multiply(normed, layer.gate_up, gate_up);
    gated_.forward({.gate = gate_up.sliced(1, 0, config_.intermediate),
                    .up = gate_up.sliced(1, config_.intermediate, config_.intermediate),
                    .out = activated,
                    .stream = stream});
    backend_.multiply(activated, layer.down, branch);
    add_branch_and_normalize(index + 1 < layers_.size() ? layers_[index + 1].attention_norm : final_norm_);
  }

  // Only each sequence's last token needs logits.
  const std::int64_t sequences = std::min(tokens, limits_.max_batch);
  const Tensor last = first_rows(branch, sequences);
  gather(last, normed, layout_.last_rows);
  backend_.multiply(last, head_, first_rows(logits_, sequences));
  gather_rows_.entry("pick_tokens")
      .launch({.grid = sequences, .block = config_.vocabulary < 8192 ? 128 : 1024, .stream = stream},
              picked_.data, logits_.data, config_.vocabulary);
}

}  // namespace server
