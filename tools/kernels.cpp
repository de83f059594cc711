#include "commands.hpp"
#include "table.hpp"
#include "templates.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

std::uint64_t untuned_bound(const Template& loaded) {
  std::uint64_t bound = loaded.bound();
  for (const auto& parameter : loaded.parameters()) bound /= parameter.tunable ? parameter.values.size() : 1;
  return bound;
}

Json template_json(const Template& loaded) {
  const auto parameter_json = [](const Parameter& parameter) {
    return Json::object({{"name", parameter.name},
                         {"values", Json::array(parameter.values)},
                         {"tunable", parameter.tunable}});
  };
  return Json::object({{"name", loaded.name()},
                       {"entry_points", Json::array(loaded.entry_points())},
                       {"parameters", Json::array(loaded.parameters(), parameter_json)},
                       {"bound", loaded.bound()},
                       {"bound_without_tunables", untuned_bound(loaded)}});
}

void print_template(Console& out, const Template& loaded) {
  const std::uint64_t untuned = untuned_bound(loaded);
  out.write(loaded.name(), Style::bold).write(format(": at most {} a target", counted(untuned, "binary")));
  out.line(untuned == loaded.bound() ? ""
                                     : format(", {} with every tunable value", count_text(loaded.bound())));
  Table table = Table::facts();
  table.add({"  entry points", joined(loaded.entry_points(), " ")});
  for (const auto& [name, values, tunable, line] : loaded.parameters()) {
    table.add({Cell("  " + name, Style::cyan),
               joined(values, " ") + (tunable ? format(" (tunable; {} by default)", values[0]) : "")});
  }
  table.print(out);
}

}  // namespace

void kernels(Session& session, const KernelsArguments& arguments) {
  const auto templates = open_each(session, arguments.names, arguments);
  if (session.json) return session.out.json(Json::array(templates, template_json));
  for (const auto& loaded : templates) {
    if (&loaded != templates.data()) session.out.line();
    print_template(session.out, loaded);
  }
}

}  // namespace oncejit::cli
