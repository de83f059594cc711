#include "json.hpp"

#include <nlohmann/json.hpp>

#include "wording.hpp"

namespace oncejit::cli {

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)) {}

Json Json::milliseconds(std::chrono::duration<double, std::milli> time) {
  Json number;
  number.text_ = format("{:.3f}", time.count());
  return number;
}

Json Json::real(double value) {
  Json number;
  number.text_ = format("{:.6g}", value);
  return number;
}

Json Json::object(Members members) {
  Json made;
  made.text_ = "{}";
  made.add(members);
  return made;
}

Json Json::array() {
  Json made;
  made.text_ = "[]";
  return made;
}

Json& Json::add(Members members) {
  for (const auto& [name, value] : members) append({"\"", name, "\": ", value.text_});
  return *this;
}

Json& Json::set(std::string_view name, const Json& value) {
  return append({Json(name).text_, ": ", value.text_});
}

Json& Json::push(const Json& value) { return append({value.text_}); }

Json& Json::append(std::initializer_list<std::string_view> parts) {
  const char bracket = text_.back();
  text_.pop_back();
  if (text_.size() > 1) text_ += ", ";
  for (const auto part : parts) text_ += part;
  text_ += bracket;
  return *this;
}

}  // namespace oncejit::cli
