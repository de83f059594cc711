#include <oncejit/setting.hpp>

namespace oncejit {

std::string spelling_of(const Value& value) {
  if (value.kind == Value::Kind::integer) return std::to_string(static_cast<std::int64_t>(value.bits));
  if (value.kind == Value::Kind::boolean) return value.bits != 0 ? "true" : "false";
  return std::string(value.symbol);
}

std::string to_string(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings)
    text.append(text.empty() ? "" : " ").append(name).append("=").append(value);
  return text;
}

}  // namespace oncejit
