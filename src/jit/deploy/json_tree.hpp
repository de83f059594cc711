// JSON as people write it, with the place of each value: for messages, and for edits that keep the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace oncejit::jit {

struct JsonNode {
  enum class Kind : std::uint8_t { object, list, string, integer, boolean, other };

  Kind kind = Kind::other;
  std::string field;  // its name in the object that holds it
  std::string text;   // of a string, an integer or a truth value
  std::vector<JsonNode> children;
  std::size_t begin = 0;  // on its first line
  std::size_t end = 0;    // just past a string or a closing bracket

  [[nodiscard]] const JsonNode* find(std::string_view name) const;
};

class JsonDocument {
 public:
  /// Takes comments, trailing commas and a byte-order mark. A repeated field is an error. `label` names the
  /// file, and `text` outlives the document.
  JsonDocument(std::string_view text, std::string label);

  [[nodiscard]] const JsonNode& root() const { return root_; }
  /// Whether a comma follows the list's last element.
  [[nodiscard]] bool has_trailing_comma(const JsonNode& list) const;
  /// Throws `Errc::invalid_argument` with the file and the line of `offset`.
  [[noreturn]] void refuse(std::size_t offset, std::string_view problem) const;

 private:
  std::string_view text_;
  std::string label_;
  std::vector<std::size_t> trailing_commas_;  // in order
  JsonNode root_;
};

/// Throws `Errc::invalid_argument` for text that is not UTF-8.
std::string json_string(std::string_view text);

}  // namespace oncejit::jit
