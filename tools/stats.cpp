#include "commands.hpp"
#include "records.hpp"
#include "table.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

Json counters_json(const Counters& counters) {
  Json object = Json::object();
  for (const auto& [name, field] : counter_fields) object.set(name, counters.*field);
  Json reasons = Json::object();
  for (std::size_t i = 0; i < reason_names.size(); ++i)
    reasons.set(reason_names[i], counters.compiles_by_reason[i]);
  return object.set("compiles_by_reason", reasons);
}

Json stats_json(const Cache& cache, const CacheStats& stats) {
  Json templates = Json::object();
  for (const auto& [name, counters] : stats.counters) templates.set(name, counters_json(counters));
  return counters_json(total(stats.counters))
      .add({{"templates", templates},
            {"cache_dir", cache.dir().native()},
            {"entries", stats.compiled.entries},
            {"bytes", stats.compiled.bytes},
            {"max_bytes", stats.max_size},
            {"bundled", size_json(stats.bundled)}});
}

/// `2 first_use, 1 parameter`
std::string reasons_text(const Counters& counters) {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < reason_names.size(); ++i) {
    if (const auto count = counters.compiles_by_reason[i])
      parts.push_back(format("{} {}", count_text(count), reason_names[i]));
  }
  return joined(parts, ", ");
}

void print_counters(Console& out, const CountersByTemplate& counters) {
  constexpr auto number = Column::Kind::right;
  Table table({{"template", Column::Kind::cut},
               {"launches", number},
               {"memory hits", number},
               {"disk hits", number},
               {"remote hits", number, true},
               {"compiles", number},
               {"compile time", number},
               {"reasons", Column::Kind::left, true}});
  const auto add = [&](Cell name, const Counters& counts) {
    table.add({std::move(name), count_text(counts.launches), count_text(counts.memory_hits),
               count_text(counts.disk_hits), count_text(counts.remote_hits), count_text(counts.compiles),
               duration_text(std::chrono::nanoseconds(counts.compile_ns)), reasons_text(counts)});
  };
  for (const auto& [name, counts] : counters) add(name, counts);
  add({"total", Style::bold}, total(counters));
  table.print(out);
  out.line();
}

void print_stats(Console& out, const Cache& cache, const CacheStats& stats) {
  print_counters(out, stats.counters);
  const Counters all = total(stats.counters);
  const std::string limit =
      stats.max_size == 0
          ? ", with no limit"
          : format(" of {} ({:.1f}%)", size_text(stats.max_size),
                   100 * static_cast<double>(stats.compiled.bytes) / static_cast<double>(stats.max_size));
  Table facts = Table::facts();
  if (all.compile_failures > 0)
    facts.add({"failed", Cell(counted(all.compile_failures, "compile"), Style::red)});
  if (all.damaged_entries > 0)
    facts.add({"damaged", Cell(counted(all.damaged_entries, "entry"), Style::red)});
  if (all.remote_errors > 0) facts.add({"remote", Cell(counted(all.remote_errors, "error"), Style::red)});
  facts.add({"cache", cache.dir().empty() ? "off" : cache.dir().native()});
  facts.add({"size", amount_text(stats.compiled) + limit});
  if (stats.bundled.entries > 0) facts.add({"bundled", amount_text(stats.bundled)});
  facts.print(out);
}

}  // namespace

void stats(Session& session, const StatsArguments& arguments) {
  if (arguments.prometheus && session.json)
    throw Error(Errc::invalid_argument, "--prometheus and --json are two formats; give one");
  const Cache cache(session.options());
  if (arguments.max_compiles && cache.dir().empty()) {
    throw Error(Errc::invalid_argument,
                "--max-compiles has nothing to check, since the disk cache is off; set ONCEJIT_CACHE_DIR");
  }
  const CacheStats found = cache.stats();
  if (arguments.prometheus) {
    session.out.lines(prometheus_text(found.counters));
  } else {
    session.json ? session.out.json(stats_json(cache, found)) : print_stats(session.out, cache, found);
  }
  session.out.flush();  // counts that could not be written are not zeroed

  const Counters all = total(found.counters);
  if (arguments.max_compiles && found.counters.empty())
    session.warn(format("no process has left counts in '{}'; is it the right folder?", cache.dir().native()));
  if (arguments.max_compiles && std::cmp_greater(all.compiles, *arguments.max_compiles)) {
    session.fail(format("{} ({}), but --max-compiles is {}; see `oncejit list --sort created`",
                        counted(all.compiles, "compile"), reasons_text(all), *arguments.max_compiles));
  }
  if (arguments.zero) {
    cache.zero_counters();
    if (!session.json && !arguments.prometheus) session.out.line("The counters are now zero.");
  }
}

}  // namespace oncejit::cli
