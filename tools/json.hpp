#pragma once

#include <chrono>
#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace oncejit::cli {

/// A JSON value, held as its text: a listing of 100,000 entries has no time to build trees. The text is
/// ASCII, and bytes that are not UTF-8 become U+FFFD.
class Json {
 public:
  using Members = std::initializer_list<std::pair<const char*, Json>>;

  Json() : text_("null") {}
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool truth) : text_(truth ? "true" : "false") {}
  Json(std::integral auto number) : text_(std::to_string(number)) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  static Json milliseconds(std::chrono::duration<double, std::milli> time);
  /// `value` is finite.
  static Json real(double value);
  /// The names are literals that need no escapes. Any other name goes through `set`.
  static Json object(Members members = {});
  static Json array();
  template <class Range, class Convert>
  static Json array(const Range& items, const Convert& convert) {
    Json list = array();
    for (const auto& item : items) list.push(convert(item));
    return list;
  }
  template <class Range>
  static Json array(const Range& items) {
    return array(items, [](const auto& item) { return Json(item); });
  }

  /// Add to an object.
  Json& add(Members members);
  Json& set(std::string_view name, const Json& value);
  /// Adds to an array.
  Json& push(const Json& value);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  Json& append(std::initializer_list<std::string_view> parts);

  std::string text_;
};

}  // namespace oncejit::cli
