// The same RoPE steps through two caches: oncejit's, and one whose key also holds the sequence length.
#include <algorithm>
#include <map>
#include <set>

#include "commands.hpp"
#include "printable.hpp"
#include "rope_trial.hpp"
#include "table.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

struct Plan {
  std::optional<std::string> gpu;  // its name
  std::string target = "sm_90";
  int emulate = 0;
  Shape largest{32, 512};
  int steps = 1000;
  int compared_steps = 20;
};

/// What an engine's events told.
struct Tally {
  std::set<Key> keys;
  int compiles = 0;
  int emulator_compiles = 0;
};

struct Step {
  Shape shape;
  std::chrono::nanoseconds time;
  int compiles;
};

struct Summary {
  std::size_t steps = 0;
  std::size_t shapes = 0;
  int compiles = 0;
  std::chrono::nanoseconds total{};
  std::chrono::nanoseconds worst{};
  std::chrono::nanoseconds worst_after_first{};
};

Plan plan_for(const Options& options) {
  const Engine probe(options);
  const int emulate = probe.options().emulate.value_or(0);
  if (emulate == 0 && !probe.devices().empty()) return {probe.device().name, probe.device().target.name()};
  return {.emulate = emulate != 0 ? emulate : 32, .largest = {2, 32}, .steps = 100, .compared_steps = 12};
}

Options tallied(Options options, const Plan& plan, Tally& tally) {
  options.emulate = plan.emulate;
  options.on_event = [&](const Event& event) {
    const bool compiled = event.kind == Event::Kind::compiled;
    const bool for_gpu = event.record.request.target == plan.target;
    if (compiled) ++(for_gpu ? tally.compiles : tally.emulator_compiles);
    if (for_gpu && (compiled || event.kind == Event::Kind::disk_hit))
      tally.keys.insert(event.record.request.key());
  };
  return options;
}

Summary summarize(std::span<const Step> steps) {
  Summary summary{.steps = steps.size()};
  std::set<std::pair<std::int64_t, std::int64_t>> shapes;
  for (const Step& step : steps) {
    if (!shapes.empty()) summary.worst_after_first = std::max(summary.worst_after_first, step.time);
    shapes.emplace(step.shape.batch, step.shape.seq);
    summary.compiles += step.compiles;
    summary.total += step.time;
    summary.worst = std::max(summary.worst, step.time);
  }
  summary.shapes = shapes.size();
  return summary;
}

struct Results {
  Tally tally;
  Tally keyed_tally;
  Summary whole;
  Summary start;  // of the steps that the other cache ran too
  Summary keyed;
  std::uint64_t checked_values = 0;
  bool has_disk_cache = false;
  std::vector<std::string> keyed_warnings;
};

Results run_both(Session& session, const Plan& plan) {
  Results results;
  Engine engine(tallied(session.options(), plan, results.tally));
  const ops::Rope rope(engine);
  RopeTrial trial(engine, plan.largest, plan.gpu ? 28 : RopeTrial::all_rows);
  if (!plan.gpu) rope.kernel(bf16, RopeTrial::head_dim).prepare();

  const auto run = [&](int count, const Tally& tally, const std::function<ops::Rope(Shape)>& look_up) {
    std::mt19937_64 random(2);
    const auto up_to = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(random() % most); };
    std::vector<Step> steps;
    for (int i = 0; i < count; ++i) {
      Shape shape{up_to(plan.largest.batch), up_to(plan.largest.seq)};
      // Other compilers treat 1 and multiples of 16 apart, so even a short run meets them.
      if (i < 3) shape.seq = std::array{17, 16, 1}.at(i);
      const int compiles_before = tally.compiles;
      const auto time = trial.step(shape, [&](const ops::RopeArguments& arguments) {
        const ops::Rope found = look_up(shape);
        if (!plan.gpu) found.kernel(bf16, RopeTrial::head_dim).compile(Target(plan.target));
        (plan.gpu ? found : rope).forward(arguments);
      });
      steps.push_back({shape, time, tally.compiles - compiles_before});
    }
    return steps;
  };
  const auto steps = run(plan.steps, results.tally, [&](Shape) { return rope; });

  Options options = tallied(session.throwaway_options(), plan, results.keyed_tally);
  options.log_level = LogLevel::warn;
  options.log_sink = [&](LogLevel, std::string_view line) { results.keyed_warnings.emplace_back(line); };
  Engine keyed_engine(options);
  std::map<std::int64_t, ops::Rope> by_length;
  const auto keyed_steps = run(plan.compared_steps, results.keyed_tally, [&](Shape shape) {
    if (const auto known = by_length.find(shape.seq); known != by_length.end()) return known->second;
    const TemplateOptions with_length{.compiler_options = {format("-DSEQ_LEN={}", shape.seq)}};
    return by_length.emplace(shape.seq, keyed_engine.builtin("rope", with_length)).first->second;
  });

  results.whole = summarize(steps);
  results.start = summarize(std::span(steps).first(keyed_steps.size()));
  results.keyed = summarize(keyed_steps);
  results.checked_values = trial.checked_values();
  results.has_disk_cache = engine.options().cache_dir != "";
  return results;
}

Json summary_json(const Summary& summary) {
  return Json::object({{"steps", summary.steps},
                       {"shapes", summary.shapes},
                       {"compiles", summary.compiles},
                       {"total_ms", Json::milliseconds(summary.total)},
                       {"worst_step_ms", Json::milliseconds(summary.worst)},
                       {"worst_later_step_ms", Json::milliseconds(summary.worst_after_first)}});
}

Json demo_json(const Plan& plan, const Results& results) {
  Json keyed = summary_json(results.keyed);
  keyed.add({{"specializations", results.keyed_tally.keys.size()},
             {"warnings", Json::array(results.keyed_warnings)},
             {"oncejit_on_same_steps", summary_json(results.start)}});
  Json all = summary_json(results.whole);
  all.add({{"specializations", results.tally.keys.size()},
           {"target", plan.target},
           {"gpu", plan.gpu},
           {"emulator_compiles", results.tally.emulator_compiles},
           {"checked_values", results.checked_values},
           {"keyed_on_sequence_length", keyed}});
  return all;
}

void print_plan(Console& out, const Plan& plan, bool emulator_chosen) {
  out.say(format("RoPE over {} of changing shape", counted(plan.steps, "step")), Style::bold);
  out.say(format("bf16, {}+{} heads of {}, batch 1-{}, sequence length 1-{}", RopeTrial::q_heads,
                 RopeTrial::k_heads, RopeTrial::head_dim, plan.largest.batch, plan.largest.seq));
  out.say(plan.gpu ? format("On {} ({})", *plan.gpu, plan.target)
                   : format("{}: each step gets its {} binary from the cache or the real NVRTC, then the CPU "
                            "emulator runs the same source in its place. Step times are not a GPU's.",
                            emulator_chosen ? "ONCEJIT_EMULATE is set" : "No GPU found", plan.target));
  out.line();
  out.flush();
}

void print_results(Console& out, const Plan& plan, const Results& results) {
  constexpr auto number = Column::Kind::right;
  Table table({{"cache"},
               {"steps", number},
               {"compiles", number},
               {"total", number},
               {"per step", number},
               {"worst", number},
               {"after 1st", number}});
  const auto add = [&](const char* name, const Summary& summary, Style style) {
    table.add({name, count_text(summary.steps), Cell(count_text(summary.compiles), style),
               duration_text(summary.total), duration_text(summary.total / summary.steps),
               duration_text(summary.worst),
               summary.steps > 1 ? duration_text(summary.worst_after_first) : "-"});
  };
  add("oncejit", results.whole, Style::green);
  if (results.start.steps < results.whole.steps) add("oncejit, short run", results.start, Style::green);
  add("keyed on length too", results.keyed, Style::red);
  table.print(out);
  out.say(format("The cache keyed on length ran only the first {}. \"after 1st\" is the worst later step.",
                 counted(results.keyed.steps, "step")),
          Style::dim);

  if (!results.keyed_warnings.empty()) {
    out.line();
    out.say("oncejit noticed what the second cache was doing, and warned:", Style::yellow);
    for (const auto& warning : results.keyed_warnings) {
      for (const auto line : lines_of(warning)) out.say(line);
    }
  }
  out.line();
  out.say(format("{}, {}, {} for {}.", counted(results.whole.shapes, "shape"),
                 counted(results.tally.keys.size(), "specialization"),
                 counted(results.whole.compiles, "compile"), plan.target),
          Style::bold);
  out.say(format("All {} values checked match a float64 reference.", count_text(results.checked_values)));
  if (!results.has_disk_cache) return;
  out.say(results.whole.compiles == 0 ? "The binary came from the disk cache; `oncejit list` shows it."
                                      : "Run it again: the disk cache makes that 0 compiles.");
}

}  // namespace

void demo(Session& session, const DemoArguments& arguments) {
  Plan plan = plan_for(session.throwaway_options());
  plan.steps = arguments.steps.value_or(plan.steps);
  plan.compared_steps = std::min(plan.compared_steps, plan.steps);
  if (!session.json) print_plan(session.out, plan, session.options().resolved().emulate != 0);
  const Results results = run_both(session, plan);
  session.json ? session.out.json(demo_json(plan, results)) : print_results(session.out, plan, results);
}

}  // namespace oncejit::cli
