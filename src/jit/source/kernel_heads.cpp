#include "jit/source/kernel_heads.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

/// Reads the words from `template` to the end of that declaration's head.
class HeadReader {
 public:
  /// Whether `word` ends the name of a kernel that takes `parameters()`.
  bool read(std::string_view previous, std::string_view word) {
    const bool after_name = is_word_letter(previous.front());
    if (word == "__global__") global_ = true;
    if (word == "(") return parentheses_++ == 0 && global_ && after_name;
    if (word == ")") --parentheses_;
    if (parentheses_ > 0 || global_ || closed_) return false;

    if (word == "<" && after_name) ++angles_;
    if (word == ">") closed_ = --angles_ == 0;
    if (angles_ != 1) return false;
    if (word == "," && parameters_.size() <= most_parameters) parameters_.emplace_back();
    if (word == "," || word == "=") in_default_ = word == "=";
    if (is_word_letter(word.front()) && !in_default_) parameters_.back() = word.substr(0, most_name_bytes);
    return false;
  }

  [[nodiscard]] const std::vector<std::string>& parameters() const { return parameters_; }

 private:
  static constexpr std::size_t most_name_bytes = 128;

  std::vector<std::string> parameters_{""};
  int angles_ = 0;
  int parentheses_ = 0;
  bool in_default_ = false;
  bool closed_ = false;
  bool global_ = false;
};

bool spelt_alike(std::string_view left, std::string_view right) {
  const auto bare = [](std::string_view name) {
    return base::lower_case(base::join(base::split(name, "_"), ""));
  };
  return bare(left) == bare(right);
}

bool in_declared_order(std::span<const std::string> written, std::span<const std::string> declared) {
  for (std::size_t i = 0; i < written.size(); ++i) {
    const auto same = [&](const std::string& name) { return spelt_alike(name, written[i]); };
    if (std::ranges::any_of(declared, same) && (i >= declared.size() || !same(declared[i]))) return false;
  }
  return true;
}

}  // namespace

std::vector<KernelHead> kernel_heads(std::span<const Word> words) {
  constexpr int most_names_in_a_head = 8;
  std::vector<KernelHead> heads;
  HeadReader reader;
  int names_left = 0;
  const Word* previous = nullptr;
  for (const Word& word : words) {
    if (word.in_directive) continue;
    if (word.text == ";" || word.text == "{") {
      names_left = 0;
    } else if (names_left == 0 && word.text == "template") {
      reader = {};
      names_left = most_names_in_a_head;
    } else if (names_left > 0 && reader.read(previous->text, word.text)) {
      heads.push_back({previous->text, reader.parameters(), previous->line});
      --names_left;
    }
    previous = &word;
  }
  return heads;
}

void check_parameter_order(const Declarations& declarations, std::span<const KernelHead> heads,
                           std::string_view label) {
  const auto declared = declarations.parameter_names();
  for (const auto& head : heads) {
    const bool is_declared = std::ranges::any_of(
        declarations.entry_points, [&](const std::string& name) { return unqualified(name) == head.name; });
    if (!is_declared || in_declared_order(head.parameters, declared)) continue;
    base::fail(Errc::invalid_template,
               "{}:{}: {} takes <{}>, but the declarations give <{}>; put both in one order", label,
               head.line, head.name, base::join(head.parameters, ", "), base::join(declared, ", "));
  }
}

}  // namespace oncejit::jit
