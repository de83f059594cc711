#include "records.hpp"

#include <oncejit/manifest.hpp>

#include "wording.hpp"

namespace oncejit::cli {

std::string short_key(const Key& key) { return key.hex().substr(0, 12); }

std::string record_text(const Record& record) {
  const Request& request = record.request;
  return WarmItem{record.name, request.parameters, request.options, request.target}.label();
}

std::string amount_text(const CacheSize& size) {
  return format("{}, {}", counted(size.entries, "entry"), size_text(size.bytes));
}

std::vector<std::string> parameter_types(const EntryPoint& entry) {
  std::vector<std::string> types;
  types.reserve(entry.parameters.size());
  for (const auto& type : entry.parameters) types.push_back(to_string(type));
  return types;
}

Json keys_json(const std::vector<Key>& keys) {
  return Json::array(keys, [](const Key& key) { return key.hex(); });
}

Json size_json(const CacheSize& size) {
  return Json::object({{"entries", size.entries}, {"bytes", size.bytes}});
}

Json settings_json(const Settings& settings) {
  Json object = Json::object();
  for (const auto& [name, value] : settings) object.set(name, value);
  return object;
}

Json request_json(const Key& key, const Record& record) {
  return Json::object({{"key", key.hex()},
                       {"template", record.name},
                       {"parameters", settings_json(record.request.parameters)},
                       {"options", Json::array(record.request.options)},
                       {"target", record.request.target},
                       {"compiler", record.compiler}});
}

Json record_json(const Key& key, const Record& record) {
  Json object = request_json(key, record);
  object.add({{"reason", name_of(record.why.reason)},
              {"explanation", record.why.text},
              {"compile_ms", Json::milliseconds(record.compile_time)},
              {"created", time_text(record.created)}});
  return object;
}

}  // namespace oncejit::cli
