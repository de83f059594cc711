// tune and tunings.
#include <algorithm>

#include "commands.hpp"
#include "described_trials.hpp"
#include "records.hpp"
#include "table.hpp"
#include "templates.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

using Status = Candidate::Status;

bool was_timed(const Tuning& tuning) { return tuning.candidates[0].status == Status::timed; }

Json candidate_json(const Candidate& candidate) {
  Json object =
      Json::object({{"values", settings_json(candidate.values)}, {"status", name_of(candidate.status)}});
  if (!candidate.problem.empty()) object.set("problem", candidate.problem);
  if (candidate.status != Status::timed) return object;
  return object.add({{"speedup", Json::real(candidate.speedup)},
                     {"noise", Json::real(candidate.noise)},
                     {"times_ns", Json::array(candidate.times, [](auto time) { return time.count(); })}});
}

Json tuning_json(const Tuning& tuning) {
  return Json::object(
      {{"template", tuning.name},
       {"parameters", settings_json(tuning.fixed_settings())},
       {"options", Json::array(tuning.options)},
       {"device", tuning.device},
       {"target", tuning.target},
       {"created", time_text(tuning.created)},
       {"winner", was_timed(tuning) ? settings_json(tuning.candidates[tuning.winner].values) : Json()},
       {"trials", Json::array(tuning.trials)},
       {"candidates", Json::array(tuning.candidates, candidate_json)}});
}

std::string speedup_text(const Candidate& candidate) {
  return candidate.noise == 0 ? "default"
                              : format("{:.3f}x ±{:.1f}%", candidate.speedup, 100 * candidate.noise);
}

void print_candidates(Console& out, const Tuning& tuning) {
  out.write(WarmItem{tuning.name, tuning.fixed_settings(), tuning.options, tuning.target}.label(),
            Style::bold)
      .line(" on " + tuning.device);
  std::vector<Column> columns{{"candidate"}};
  if (was_timed(tuning)) {
    for (const auto& trial : tuning.trials) columns.push_back({trial, Column::Kind::right, true});
    columns.push_back({"speedup", Column::Kind::right});
  }
  const std::size_t figures_end = columns.size();
  columns.push_back({"result", Column::Kind::wrapped});
  Table table(columns);
  for (const Candidate& candidate : tuning.candidates) {
    std::vector<Cell> row{to_string(candidate.values)};
    for (const auto time : candidate.times)
      row.emplace_back(format("{:.1f} us", std::chrono::duration<double, std::micro>(time).count()));
    if (candidate.status == Status::timed) row.emplace_back(speedup_text(candidate));
    row.resize(figures_end);
    std::string problem = candidate.problem;
    std::ranges::replace(problem, '\n', ' ');
    if (candidate.status > Status::checked) {
      row.emplace_back(format("{}: {}", name_of(candidate.status), problem), Style::red);
    } else if (candidate.status == Status::checked) {
      row.emplace_back(&candidate == tuning.candidates.data() ? "the default" : "agrees with the default");
    } else {
      row.push_back(&candidate == &tuning.candidates[tuning.winner] ? Cell("winner", Style::green) : problem);
    }
    table.add(row);
  }
  table.print(out);
  out.line();
}

/// Takes the values of tunable parameters out of `settings`.
Settings take_tunable(Settings& settings, const Template& loaded) {
  Settings tunable;
  for (const auto& parameter : loaded.parameters()) {
    const auto names_it = [&](const auto& setting) {
      return parameter.tunable && setting.first == parameter.name;
    };
    std::ranges::copy_if(settings, std::back_inserter(tunable), names_it);
    std::erase_if(settings, names_it);
  }
  return tunable;
}

/// Says so where later processes will not find the results.
void check_kept(Session& session, const Engine& engine, const std::vector<Tuning>& results) {
  if (!was_timed(results.front())) {
    return session.warn(
        "the emulator gives no times, so the candidates were only checked and nothing is stored");
  }
  Options options = engine.options();
  if (options.remote != "" && options.remote_read_only == false && engine.counters().remote_errors == 0)
    return;
  options.read_only_caches.emplace();
  const auto stored = Cache(options).tunings();
  if (!std::ranges::all_of(results,
                           [&](const Tuning& result) { return std::ranges::count(stored, result) > 0; }))
    session.fail(
        "the results did not stay in the cache folder, which is off or unwritable; see `oncejit doctor`");
}

/// Empty for a template that is not among those `loaded`.
std::string_view standing_of(const Tuning& tuning, const std::vector<Template>& loaded) {
  if (std::ranges::any_of(loaded, [&](const Template& each) { return each.matches(tuning); }))
    return "current";
  return std::ranges::count(loaded, tuning.name, &Template::name) > 0 ? "set aside" : "";
}

}  // namespace

void tune(Session& session, const TuneArguments& arguments) {
  Options engine_options = session.unfrozen_options();
  engine_options.record = "";
  Engine engine(engine_options);
  const Template loaded = open_template(engine, arguments.name, arguments);
  Settings fixed = parse_settings(arguments.settings);
  TuneOptions options{.only = take_tunable(fixed, loaded),
                      .jobs = static_cast<unsigned>(arguments.jobs),
                      .tolerance = arguments.tolerance,
                      .progress = [&](std::string_view step, std::size_t done, std::size_t total) {
                        session.progress(done, total, step);
                      }};
  if (arguments.rounds) options.rounds = *arguments.rounds;

  const bool described = !arguments.shapes.empty() || arguments.grid || arguments.block ||
                         !arguments.launch_arguments.empty() ||
                         !template_entry(arguments.name, arguments).file.empty();
  if (described && loaded.entry_points().size() > 1) {
    session.warn(
        format("only {} is checked and timed, but the winner serves all of {}; to try them together, tune "
               "from C++ or Python",
               arguments.entry.value_or(loaded.entry_points()[0]), joined(loaded.entry_points(), ", ")));
  }
  std::vector<Tuning> results;
  for (Kernel kernel : loaded.specializations(fixed)) {
    if (arguments.entry) kernel = kernel.entry(*arguments.entry);
    std::vector<Trial> trials;  // with nothing to tune, `tune` says so
    if (std::ranges::any_of(loaded.parameters(), &Parameter::tunable))
      trials = described ? described_trials(kernel, arguments) : builtin_trials(kernel);
    results.push_back(engine.tune(kernel, trials, options));
    if (!session.json) print_candidates(session.out, results.back());
    session.out.flush();
  }
  if (session.json) session.out.json(Json::array(results, tuning_json));
  session.out.flush();
  check_kept(session, engine, results);
}

void tunings(Session& session, const TuningsArguments& arguments) {
  const auto loaded = open_each(session, arguments.names, arguments);
  auto results = Cache(session.options()).tunings();
  if (!arguments.names.empty())
    std::erase_if(results, [&](const Tuning& result) { return standing_of(result, loaded).empty(); });

  if (session.json) {
    return session.out.json(Json::array(results, [&](const Tuning& result) {
      const auto standing = standing_of(result, loaded);
      return tuning_json(result).set("set_aside", standing.empty() ? Json() : Json(standing != "current"));
    }));
  }
  if (results.empty()) return session.note("nothing has been tuned; see `oncejit tune --help`");
  using Kind = Column::Kind;
  Table table({{"template", Kind::cut},
               {"parameters", Kind::cut},
               {"device", Kind::cut},
               {"winner", Kind::cut},
               {"speedup", Kind::right},
               {"standing"},
               {"tuned", Kind::right, true}});
  for (const Tuning& result : results) {
    if (arguments.candidates) print_candidates(session.out, result);
    const Candidate& winner = result.candidates[result.winner];
    table.add({result.name, to_string(result.fixed_settings()), result.device, to_string(winner.values),
               speedup_text(winner), std::string(standing_of(result, loaded)), age_text(result.created)});
  }
  table.print(session.out);
}

}  // namespace oncejit::cli
