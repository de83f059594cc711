// The commands about one entry.
#include "commands.hpp"
#include "records.hpp"
#include "table.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

Json entry_point_json(const EntryPoint& entry) {
  Json resources = Json::object();
  for (const auto& [name, amount] : entry.resources) resources.set(name, amount);
  return Json::object({{"name", entry.name},
                       {"symbol", entry.symbol},
                       {"signature", Json::array(parameter_types(entry))},
                       {"resources", resources}});
}

Json binary_json(const Key& key, const Binary& binary, const ShowArguments& arguments) {
  const auto source_json = [&](const SourceFile& file) {
    Json object = Json::object({{"name", file.name}, {"hash", file.hash.hex()}});
    if (arguments.source) object.set("text", file.text);
    return object;
  };
  Json object = record_json(key, binary.record);
  object.add({{"code_bytes", binary.code.size()},
              {"entry_points", Json::array(binary.entry_points, entry_point_json)},
              {"sources", Json::array(binary.sources, source_json)}});
  if (arguments.disassembly) object.set("disassembly", binary.listing);
  return object;
}

void print_binary(Console& out, const Key& key, const Binary& binary) {
  const Record& record = binary.record;
  const Request& request = record.request;
  std::vector<std::string> files;
  files.reserve(binary.sources.size());
  for (const auto& file : binary.sources) files.push_back(file.name);

  Table facts = Table::facts();
  facts.add({"key", Cell(key.hex(), Style::yellow)});
  facts.add({"template", record.name});
  if (!request.parameters.empty()) facts.add({"parameters", to_string(request.parameters)});
  if (!request.options.empty()) facts.add({"options", joined(request.options, " ")});
  facts.add({"target", request.target});
  facts.add({"compiler", record.compiler});
  facts.add({"compiled", format("{} ({}), in {}", time_text(record.created), age_text(record.created),
                                duration_text(record.compile_time))});
  facts.add({"why", record.why.text});
  facts.add({"sources", joined(files, " ")});
  facts.add({"code", size_text(binary.code.size())});
  facts.print(out);

  for (const auto& entry : binary.entry_points) {
    out.line();
    out.say(format("{}({})", entry.name, joined(parameter_types(entry), ", ")), Style::bold);
    Table resources({{}, {"", Column::Kind::right}});
    for (const auto& [name, amount] : entry.resources) resources.add({"  " + name, count_text(amount)});
    resources.print(out);
  }
}

void print_sources(Session& session, const Binary& binary) {
  for (const auto& file : binary.sources) {
    if (binary.sources.size() > 1) session.out.line(format("// ==== {}", file.name), Style::cyan);
    if (file.text.empty())
      session.warn(format("{} is empty, or the entry had no room for its text", file.name));
    session.out.lines(file.text);
  }
}

}  // namespace

void show(Session& session, const ShowArguments& arguments) {
  const Cache cache(session.options());
  const Key key = cache.resolve(arguments.key);
  const Binary binary = cache.read(key);
  if (arguments.disassembly && binary.listing.empty()) {
    throw Error(Errc::invalid_argument,
                format("the entry for {} holds no disassembly; --source shows its source",
                       binary.record.request.target));
  }
  if (session.json) return session.out.json(binary_json(key, binary, arguments));
  if (arguments.source) print_sources(session, binary);
  if (arguments.disassembly) session.out.lines(binary.listing);
  if (!arguments.source && !arguments.disassembly) print_binary(session.out, key, binary);
}

void why(Session& session, const std::string& prefix) {
  const Cache cache(session.options());
  const Key key = cache.resolve(prefix);
  const Record record = cache.read(key).record;
  const auto& nearest = record.why.nearest;
  if (session.json) {
    Json object = record_json(key, record);
    return session.out.json(object.set("nearest", nearest ? Json(nearest->hex()) : Json()));
  }

  Table facts = Table::facts();
  facts.add({"entry", format("{} {}", short_key(key), record_text(record))});
  facts.add({"compiled", format("{}, in {}", age_text(record.created), duration_text(record.compile_time))});
  facts.add({"reason", Cell(std::string(name_of(record.why.reason)), Style::bold)});
  facts.add({"because", record.why.text});
  if (nearest && *nearest != key) {
    try {
      facts.add({"nearest", format("{} {}", short_key(*nearest), record_text(cache.read(*nearest).record))});
      facts.add({"compare", format("oncejit diff {} {}", short_key(*nearest), short_key(key))});
    } catch (const Error&) {
      facts.add({"nearest", format("{}, which is gone or damaged", short_key(*nearest))});
    }
  }
  facts.print(session.out);
}

}  // namespace oncejit::cli
