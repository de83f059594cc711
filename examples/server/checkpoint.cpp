#include "checkpoint.hpp"

#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <numbers>
#include <set>

#include <nlohmann/json.hpp>

#include "refusal.hpp"

namespace server {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// Gives `read` the file's JSON, and puts the file's name before whatever is wrong with it.
template <class Read>
auto read_json(const fs::path& file, const Read& read) {
  std::ifstream stream(file);
  if (!stream) refuse(file.native(), ": ", std::strerror(errno), "; give a folder that transformers saved");
  try {
    return read(Json::parse(stream));
  } catch (const std::exception& error) {
    refuse(file.native(), ": ", error.what());
  }
}

/// transformers writes null for what is not set.
bool has(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

std::int64_t count_at(const Json& object, const char* key, std::int64_t fallback = 0) {
  constexpr std::int64_t most = 1 << 24;  // so that no product of sizes overflows
  if (!has(object, key) && fallback > 0) return fallback;
  if (!has(object, key) || !object[key].is_number_unsigned() || object[key] < 1 || object[key] > most)
    refuse(key, " is ", object.value(key, Json()), ", but must be an integer from 1 to ", most);
  return object[key];
}

void require(const Json& object, const char* key, const Json& supported) {
  if (has(object, key) && object[key] != supported)
    refuse(key, " is ", object[key], ", but this server supports only ", supported);
}

/// Llama 3 slows the pairs that turn only a few times in its first context, keeps the fast ones, and blends
/// between the two.
void stretch_as_llama3(std::vector<double>& frequencies, const Json& rope) {
  const double factor = rope.at("factor");
  const double few_turns = rope.at("low_freq_factor");
  const double many_turns = rope.at("high_freq_factor");
  const auto context = static_cast<double>(count_at(rope, "original_max_position_embeddings"));
  for (double& frequency : frequencies) {
    const double turns = frequency * context / (2 * std::numbers::pi);
    frequency *=
        std::lerp(1 / factor, 1.0, std::clamp((turns - few_turns) / (many_turns - few_turns), 0.0, 1.0));
  }
}

std::vector<double> rope_frequencies(const Json& file, std::int64_t head_dim) {
  // Before version 5, transformers kept the base apart from the scaling.
  const char* const key = has(file, "rope_scaling") ? "rope_scaling" : "rope_parameters";
  const Json rope = has(file, key) ? file[key] : Json::object();
  require(file, "partial_rotary_factor", 1.0);
  require(rope, "partial_rotary_factor", 1.0);
  const double base = rope.value("rope_theta", file.value("rope_theta", 10'000.0));
  std::vector<double> frequencies;
  for (std::int64_t column = 0; column < head_dim; column += 2)
    frequencies.push_back(std::pow(base, -static_cast<double>(column) / static_cast<double>(head_dim)));

  const std::string type = rope.value("rope_type", rope.value("type", "default"));
  if (type == "llama3") {
    stretch_as_llama3(frequencies, rope);
  } else if (type != "default") {
    refuse("rope_type is \"", type, "\", but this server supports only default and llama3");
  }
  return frequencies;
}

void read_stop_tokens(const Json& file, Config& config) {
  if (!has(file, "eos_token_id")) return;
  // A single JSON value is a range of one.
  config.stop_tokens.assign(file["eos_token_id"].begin(), file["eos_token_id"].end());
}

Config config_from(const Json& file) {
  const std::string family = file.value("model_type", "");
  if (family != "llama" && family != "mistral" && family != "qwen3")
    refuse("model_type is \"", family, "\", but this server supports only llama, mistral and qwen3");
  require(file, "hidden_act", "silu");
  require(file, "quantization_config", nullptr);
  for (const char* feature : {"attention_bias", "mlp_bias", "use_sliding_window"})
    require(file, feature, false);

  Config config{.vocabulary = count_at(file, "vocab_size"),
                .hidden = count_at(file, "hidden_size"),
                .intermediate = count_at(file, "intermediate_size"),
                .layers = count_at(file, "num_hidden_layers"),
                .heads = count_at(file, "num_attention_heads"),
                .max_positions = count_at(file, "max_position_embeddings"),
                .eps = file.value("rms_norm_eps", 1e-6F),
                .tied_head = file.value("tie_word_embeddings", false),
                .head_norms = family == "qwen3"};
  config.kv_heads = count_at(file, "num_key_value_heads", config.heads);
  config.head_dim = count_at(file, "head_dim", config.hidden / config.heads);
  if (config.heads % config.kv_heads != 0)
    refuse("num_key_value_heads is ", config.kv_heads, ", but must divide the ", config.heads, " heads");
  if (config.head_dim % 2 != 0 || config.head_dim > 256)
    refuse("head_dim is ", config.head_dim, ", but must be even and at most 256");
  // Mistral's window is on unless it is null.
  if (family == "mistral" && !file.value("sliding_window", Json(true)).is_null())
    config.window = count_at(file, "sliding_window", 4096);
  config.frequencies = rope_frequencies(file, config.head_dim);
  read_stop_tokens(file, config);
  return config;
}

std::optional<oncejit::DType> float_type(std::string_view stored) {
  if (stored == "BF16") return oncejit::bf16;
  if (stored == "F16") return oncejit::f16;
  if (stored == "F32") return oncejit::f32;
  return std::nullopt;
}

std::shared_ptr<void> map_file(const fs::path& file, std::size_t size) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(file.c_str(), "re"), &std::fclose);
  void* const start =
      stream ? ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, ::fileno(stream.get()), 0) : MAP_FAILED;
  if (start == MAP_FAILED) refuse(std::strerror(errno));
  return {start, [size](void* mapped) { ::munmap(mapped, size); }};
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder, std::optional<oncejit::DType> dtype)
    : config_(read_json(folder / "config.json", config_from)), may_round_(dtype.has_value()) {
  // A chat model's end of turn is often listed only here.
  if (const auto generation = folder / "generation_config.json"; fs::exists(generation))
    read_json(generation, [&](const Json& file) { read_stop_tokens(file, config_); });

  std::set<std::string> files{"model.safetensors"};
  if (const auto index = folder / "model.safetensors.index.json";
      !fs::exists(folder / *files.begin()) && fs::exists(index)) {
    files = read_json(index, [](const Json& file) {
      return std::set<std::string>(file.at("weight_map").begin(), file.at("weight_map").end());
    });
  }
  for (const auto& name : files) add_file(folder / name);

  // As in transformers, a tied pair may be stored under either name, and two that are stored both count.
  const std::string embedding = "model.embed_tokens.weight";
  const std::string head = "lm_head.weight";
  if (config_.tied_head && tensors_.contains(head) && !tensors_.contains(embedding))
    tensors_[embedding] = tensors_.extract(head).mapped();
  config_.tied_head = config_.tied_head && !tensors_.contains(head);
  dtype_ = dtype.value_or(find(embedding).dtype == "F16" ? oncejit::f16 : oncejit::bf16);
  // Older checkpoints store RoPE's frequencies, which follow from the configuration.
  std::erase_if(tensors_, [](const auto& each) { return each.first.ends_with("rotary_emb.inv_freq"); });
}

// A file is the length of its header in 8 bytes, the header in JSON, and the tensors' bytes.
void Checkpoint::add_file(const fs::path& file) try {
  std::error_code failure;
  const std::size_t size = fs::file_size(file, failure);
  std::uint64_t header_size = 0;
  if (failure) refuse(failure.message(), "; this server reads only safetensors");
  if (size < sizeof header_size) refuse("it is cut short; get it again");
  const auto* const start = static_cast<const char*>(mappings_.emplace_back(map_file(file, size)).get());
  std::memcpy(&header_size, start, sizeof header_size);
  const std::span rest(start + sizeof header_size, size - sizeof header_size);
  if (header_size > rest.size()) refuse("it is cut short, or no safetensors file; get it again");

  const auto data = std::as_bytes(rest.subspan(header_size));
  const Json header = Json::parse(rest.data(), rest.data() + header_size);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const std::size_t begin = entry.at("data_offsets").at(0);
    const std::size_t end = entry.at("data_offsets").at(1);
    if (begin > end || end > data.size()) refuse("it is cut short within ", name, "; get it again");
    tensors_[name] = {entry.at("dtype"), entry.at("shape"), data.subspan(begin, end - begin)};
  }
} catch (const std::exception& error) {
  refuse(file.native(), ": ", error.what());
}

const Checkpoint::Stored& Checkpoint::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) refuse("the checkpoint lacks ", name, ", which config.json calls for");
  return found->second;
}

std::span<const std::byte> Checkpoint::take(const std::string& name, const std::vector<std::int64_t>& shape) {
  const Stored stored = find(name);
  const auto from = float_type(stored.dtype);
  if (!from) refuse(name, " is ", stored.dtype, ", but this server takes only BF16, F16 and F32 weights");
  if (from != dtype_ && !may_round_) {
    refuse(name, " is ", stored.dtype,
           ", but this server computes in one 16-bit type; give --dtype bf16 or --dtype f16 to round to it");
  }
  std::size_t count = 1;
  for (const auto size : shape) count *= size;
  if (stored.shape != shape || stored.bytes.size() != count * size_of(*from)) {
    refuse(name, " is ", stored.dtype, Json(stored.shape), " in ", stored.bytes.size(),
           " bytes, but config.json calls for ", Json(shape), " in ", count * size_of(*from));
  }
  tensors_.erase(name);
  if (from == dtype_) return stored.bytes;
  rounded_.resize(count * size_of(dtype_));
  for (std::size_t i = 0; i < count; ++i)
    write_float(dtype_, read_float(*from, &stored.bytes[i * size_of(*from)]), &rounded_[i * size_of(dtype_)]);
  return rounded_;
}

void Checkpoint::refuse_leftovers() const {
  if (!tensors_.empty())
    refuse("the checkpoint holds ", tensors_.begin()->first, ", for which this server's model has no place");
}

}  // namespace server
