#include <algorithm>
#include <array>

#include "commands.hpp"
#include "records.hpp"
#include "table.hpp"
#include "templates.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

using Entry = const CacheEntry*;  // entries are large, so their addresses are sorted

struct Order {
  std::string_view name;
  bool (*before)(Entry, Entry);
};

/// Times and sizes put the greatest first.
constexpr std::array<Order, 8> orders{{
    {"used", [](Entry left, Entry right) { return left->last_use > right->last_use; }},
    {"created", [](Entry left, Entry right) { return left->record.created > right->record.created; }},
    {"size", [](Entry left, Entry right) { return left->size > right->size; }},
    {"compile-time",
     [](Entry left, Entry right) { return left->record.compile_time > right->record.compile_time; }},
    {"template", [](Entry left, Entry right) { return left->record.name < right->record.name; }},
    {"target",
     [](Entry left, Entry right) { return left->record.request.target < right->record.request.target; }},
    {"reason", [](Entry left, Entry right) { return left->record.why.reason < right->record.why.reason; }},
    {"key", [](Entry left, Entry right) { return left->key.bytes < right->key.bytes; }},
}};

bool among(std::string_view word, const std::vector<std::string>& wanted) {
  return wanted.empty() || std::ranges::find(wanted, word) != wanted.end();
}

/// Values given for one name are alternatives.
bool has_values(const Settings& parameters, const Settings& wanted) {
  return std::ranges::all_of(wanted, [&](const auto& setting) {
    const auto found = std::ranges::find(parameters, setting.first, &Settings::value_type::first);
    return found != parameters.end() && std::ranges::find(wanted, *found) != wanted.end();
  });
}

std::vector<Entry> select_entries(const std::vector<CacheEntry>& all, const ListArguments& arguments) {
  const Settings settings = parse_settings(arguments.settings);
  std::vector<std::string> targets;
  for (const auto& target : parse_targets(arguments.targets)) targets.push_back(target.name());

  std::vector<Entry> chosen;
  for (const auto& entry : all) {
    const Record& record = entry.record;
    if (among(record.name, arguments.templates) && among(record.request.target, targets) &&
        among(name_of(record.why.reason), arguments.reasons) &&
        has_values(record.request.parameters, settings))
      chosen.push_back(&entry);
  }
  const auto before = std::ranges::find(orders, arguments.sort, &Order::name)->before;
  // Ties go by address, which is the order of the keys.
  std::ranges::sort(
      chosen, [&](Entry one, Entry other) { return one < other ? !before(other, one) : before(one, other); });
  if (arguments.reverse) std::ranges::reverse(chosen);
  if (arguments.limit) chosen.resize(std::min<std::size_t>(chosen.size(), *arguments.limit));
  return chosen;
}

Json entry_json(Entry entry) {
  Json object = record_json(entry->key, entry->record);
  object.add({{"bytes", entry->size},
              {"last_used", time_text(std::chrono::floor<std::chrono::seconds>(entry->last_use))},
              {"bundled", entry->bundled}});
  return object;
}

void print_entries(Console& out, const std::vector<Entry>& entries, const std::string& order) {
  using Kind = Column::Kind;
  const bool by_creation = order == "created";
  Table table({{"key"},
               {"template", Kind::cut},
               {"target"},
               {"parameters", Kind::cut},
               {"reason", Kind::left, order != "reason"},
               {by_creation ? "created" : "used", Kind::right, !by_creation},
               {"size", Kind::right, order != "size"},
               {"compile", Kind::right, order != "compile-time"}});
  for (const Entry entry : entries) {
    const Record& record = entry->record;
    std::string parameters = to_string(record.request.parameters);
    for (const auto& option : record.request.options) parameters += (parameters.empty() ? "" : " ") + option;
    table.add({Cell(short_key(entry->key), Style::yellow),
               entry->bundled ? record.name + " (bundled)" : record.name, record.request.target,
               std::move(parameters), std::string(name_of(record.why.reason)),
               age_text(by_creation ? record.created : entry->last_use), size_text(entry->size),
               duration_text(record.compile_time)});
  }
  table.print(out);
}

}  // namespace

std::vector<std::string> list_orders() {
  std::vector<std::string> names(orders.size());
  std::ranges::transform(orders, names.begin(), &Order::name);
  return names;
}

void list(Session& session, const ListArguments& arguments) {
  const Cache cache(session.options());
  const auto all = cache.list();
  const auto chosen = select_entries(all, arguments);
  if (session.json) return session.out.json(Json::array(chosen, entry_json));
  if (!chosen.empty()) return print_entries(session.out, chosen, arguments.sort);
  session.note(all.empty() ? format("the cache in '{}' is empty", cache.dir().native())
                           : format("nothing matches among the cache's {}", counted(all.size(), "entry")));
}

}  // namespace oncejit::cli
