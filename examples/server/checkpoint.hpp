// A folder as transformers saves it: config.json, and one safetensors file or several with their index.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <oncejit/dtype.hpp>

namespace server {

struct Config {
  std::int64_t vocabulary = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t max_positions = 0;
  std::optional<std::int64_t> window;
  float eps = 0;
  bool tied_head = false;
  bool head_norms = false;          // Qwen3 normalizes each head of q and k
  std::vector<double> frequencies;  // of RoPE's pairs, in radians for each position
  std::vector<std::int32_t> stop_tokens;
};

class Checkpoint {
 public:
  /// Refuses a model that this server would compute wrongly. No weight is read yet. Weights are rounded only
  /// where a `dtype` is given.
  Checkpoint(const std::filesystem::path& folder, std::optional<oncejit::DType> dtype);

  [[nodiscard]] const Config& config() const { return config_; }
  /// f16 or bf16, for all weights.
  [[nodiscard]] oncejit::DType dtype() const { return dtype_; }

  /// The bytes of a tensor, which must have that shape. They last until the next call.
  std::span<const std::byte> take(const std::string& name, const std::vector<std::int64_t>& shape);
  /// A tensor that nothing took, such as a bias, is a part of the model that would be missing.
  void refuse_leftovers() const;

 private:
  struct Stored {
    std::string dtype;
    std::vector<std::int64_t> shape;
    std::span<const std::byte> bytes;
  };

  void add_file(const std::filesystem::path& file);
  [[nodiscard]] const Stored& find(const std::string& name) const;

  Config config_;
  oncejit::DType dtype_{};
  bool may_round_;
  std::vector<std::byte> rounded_;  // what `take` gave last, if it had to round
  std::vector<std::shared_ptr<void>> mappings_;
  std::map<std::string, Stored> tensors_;  // those not yet taken
};

}  // namespace server
