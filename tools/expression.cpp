#include "expression.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>

#include <oncejit/error.hpp>

#include "wording.hpp"

namespace oncejit::cli {
namespace {

class Evaluator {
 public:
  Evaluator(std::string_view text, const Variables& variables)
      : text_(text), rest_(text), variables_(variables) {}

  std::int64_t whole() {
    if (text_.size() > longest) refuse("it is too long");
    const std::int64_t value = sum();
    if (!rest_.empty()) refuse(format("'{}' is left over", rest_));
    return value;
  }

 private:
  static constexpr std::size_t longest = 1000;  // which bounds the recursion

  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error(
        Errc::invalid_argument,
        format("cannot work out '{}': {}; write integers, + - * / ( ), cdiv(a, b) and these names: {}", text_,
               cause, joined(std::views::keys(variables_), " ")));
  }

  void skip_blanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool take(char sign) {
    skip_blanks();
    const bool found = rest_.starts_with(sign);
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  /// What stands before `sign`.
  std::int64_t sum_until(char sign) {
    const std::int64_t value = sum();
    if (!take(sign)) refuse(format("a '{}' is missing", sign));
    return value;
  }

  [[nodiscard]] std::int64_t apply(char sign, std::int64_t left, std::int64_t right) const {
    if (sign == '/' && right <= 0) refuse(format("it divides by {}", right));
    std::int64_t result = sign == '/' ? left / right : 0;
    if ((sign == '+' && __builtin_add_overflow(left, right, &result)) ||
        (sign == '-' && __builtin_sub_overflow(left, right, &result)) ||
        (sign == '*' && __builtin_mul_overflow(left, right, &result)))
      refuse("it does not fit in 64 bits");
    return result;
  }

  std::int64_t chain(char one, char other, std::int64_t (Evaluator::*operand)()) {
    std::int64_t value = (this->*operand)();
    while (true) {
      const char sign = take(one) ? one : take(other) ? other : '\0';
      if (sign == '\0') return value;
      value = apply(sign, value, (this->*operand)());
    }
  }

  std::int64_t sum() { return chain('+', '-', &Evaluator::product); }
  std::int64_t product() { return chain('*', '/', &Evaluator::factor); }

  std::int64_t factor() {
    if (take('-')) return apply('-', 0, factor());
    if (take('(')) return sum_until(')');
    const auto word = rest_.substr(0, rest_.find_first_of(" +-*/(),"));
    rest_.remove_prefix(word.size());
    if (word == "cdiv" && take('(')) {
      const std::int64_t dividend = sum_until(',');
      const std::int64_t divisor = sum_until(')');
      const std::int64_t quotient = apply('/', dividend, divisor);
      return quotient + (dividend % divisor > 0 ? 1 : 0);
    }
    if (const auto named = variables_.find(word); named != variables_.end()) return named->second;
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size())
      refuse(word.empty() ? "a value is missing" : format("'{}' is no integer and no known name", word));
    return value;
  }

  std::string_view text_;
  std::string_view rest_;
  const Variables& variables_;
};

}  // namespace

std::int64_t evaluate(std::string_view expression, const Variables& variables) {
  return Evaluator(expression, variables).whole();
}

}  // namespace oncejit::cli
