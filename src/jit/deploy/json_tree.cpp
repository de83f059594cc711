#include "jit/deploy/json_tree.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

constexpr std::size_t most_json_depth = 16;

/// The commas that follow a value and come before a closing bracket, which the library would refuse.
std::vector<std::size_t> find_trailing_commas(std::string_view text) {
  std::vector<std::size_t> found;
  std::size_t comma = 0;  // 0 unless the last token was a comma after a value
  char previous = '[';
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (text.substr(i, 2) == "//") {
      i = std::min(text.find_first_of("\r\n", i), text.size());
    } else if (text.substr(i, 2) == "/*") {
      i = std::min(text.find("*/", i + 2), text.size()) + 1;
    } else if (std::string_view(" \t\r\n").find(letter) == std::string_view::npos) {
      if (comma != 0 && (letter == ']' || letter == '}')) found.push_back(comma);
      comma = letter == ',' && previous != '[' && previous != '{' ? i : 0;
      previous = letter;
      if (letter != '"') continue;
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    }
  }
  return found;
}

/// The library tells of each token as soon as it has read it, so the stream's position is the token's end.
class JsonTreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  JsonTreeBuilder(const JsonDocument& document, std::istream& input) : document_(document), input_(input) {}

  JsonNode take() { return std::move(open_.front().node.children.front()); }

  bool null() override { return add(Kind::other); }
  bool boolean(bool value) override { return add(Kind::boolean, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) override { return add(Kind::integer, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) override { return add(Kind::integer, std::to_string(value)); }
  bool number_float(double value, const std::string& /*text*/) override {
    const bool whole = std::trunc(value) == value && std::abs(value) < 0x1p53;  // a script may write 128.0
    return whole ? number_integer(static_cast<std::int64_t>(value)) : add(Kind::other);
  }
  bool string(std::string& value) override { return add(Kind::string, std::move(value)); }
  bool binary(binary_t& /*value*/) override { return add(Kind::other); }
  bool start_object(std::size_t /*size*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    if (!open_.back().fields.insert(name).second)
      document_.refuse(position() - 1, base::format("{} is given twice; keep one", json_string(name)));
    field_ = std::move(name);
    return true;
  }

  bool parse_error(std::size_t read, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    // The library's message starts with its own code and place, and may quote a token of any length.
    std::string_view cause = error.what();
    const auto dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find(' ') + 1);
    document_.refuse(read - 1,
                     base::format("this is not JSON: {}; check the commas, quotes and brackets here",
                                  cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200))));
  }

 private:
  using Kind = JsonNode::Kind;
  struct Open {
    JsonNode node;
    std::set<std::string> fields;
  };

  [[nodiscard]] std::size_t position() const {
    return static_cast<std::size_t>(input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
  }

  JsonNode make(Kind kind, std::string text) {
    const std::size_t end = position();
    return {kind, std::exchange(field_, {}), std::move(text), {}, end - 1, end};
  }

  bool add(Kind kind, std::string text = {}) {
    open_.back().node.children.push_back(make(kind, std::move(text)));
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() > most_json_depth)
      document_.refuse(position() - 1,
                       base::format("brackets are nested more than {} deep", most_json_depth));
    open_.push_back({make(kind, {})});
    return true;
  }

  bool close() {
    JsonNode node = std::move(open_.back().node);
    node.end = position();
    open_.pop_back();
    open_.back().node.children.push_back(std::move(node));
    return true;
  }

  const JsonDocument& document_;
  std::istream& input_;
  std::vector<Open> open_{1};  // the first holds the root
  std::string field_;
};

}  // namespace

const JsonNode* JsonNode::find(std::string_view name) const {
  const auto found = std::ranges::find(children, name, &JsonNode::field);
  return found != children.end() ? &*found : nullptr;
}

JsonDocument::JsonDocument(std::string_view text, std::string label)
    : text_(text), label_(std::move(label)), trailing_commas_(find_trailing_commas(text)) {
  // The library would take a zero byte for the end.
  if (const auto zero = text.find('\0'); zero != std::string_view::npos)
    refuse(zero, "holds a zero byte, so it is UTF-16 or no text at all; save it as UTF-8");
  std::string strict(text);
  for (const auto comma : trailing_commas_) strict[comma] = ' ';
  std::istringstream input(std::move(strict));
  JsonTreeBuilder builder(*this, input);
  nlohmann::json::sax_parse(input, &builder, nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
  root_ = builder.take();
}

bool JsonDocument::has_trailing_comma(const JsonNode& list) const {
  if (list.children.empty()) return false;
  const auto next = std::ranges::lower_bound(trailing_commas_, list.children.back().end);
  return next != trailing_commas_.end() && *next < list.end;
}

void JsonDocument::refuse(std::size_t offset, std::string_view problem) const {
  base::fail(Errc::invalid_argument, "{}:{}: {}", label_,
             std::ranges::count(text_.substr(0, offset), '\n') + 1, problem);
}

std::string json_string(std::string_view text) try {
  return nlohmann::json(text).dump();
} catch (const nlohmann::json::type_error&) {
  base::fail(Errc::invalid_argument, "a manifest holds only UTF-8, and {} is in another encoding; convert it",
             nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace oncejit::jit
