// The text exposition format, version 0.0.4.
#include <functional>

#include <nlohmann/json.hpp>

#include <oncejit/observe.hpp>

#include "base/text.hpp"

namespace oncejit {
namespace {

/// A label's value must be UTF-8, and a file's name need not be.
std::string template_label(const std::string& name) {
  using Json = nlohmann::json;
  const std::string text = Json::parse(Json(name).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string label = "template=\"";
  for (const char letter : text) {
    if (letter == '\\' || letter == '"' || letter == '\n') label += '\\';
    label += letter == '\n' ? 'n' : letter;
  }
  return label + '"';
}

struct Series {
  std::string label;  // beside the template's
  std::function<std::uint64_t(const Counters&)> value;
};

struct Metric {
  std::string_view name;
  std::string_view help;
  std::vector<Series> series;
};

std::vector<Metric> all_metrics() {
  std::vector<Series> by_reason(reason_names.size());
  for (std::size_t i = 0; i < by_reason.size(); ++i) {
    by_reason[i] = {base::format(",reason=\"{}\"", reason_names[i]),
                    [i](const Counters& counters) { return counters.compiles_by_reason[i]; }};
  }
  return {
      {"launches", "Kernels launched.", {{"", &Counters::launches}}},
      {"hits",
       "Requests that needed no compile, by where the binary was.",
       {{",tier=\"memory\"", &Counters::memory_hits},
        {",tier=\"disk\"", &Counters::disk_hits},
        {",tier=\"remote\"", &Counters::remote_hits}}},
      {"compiles", "Binaries compiled, by the reason.", by_reason},
      {"compile_failures", "Compiles that ended in an error.", {{"", &Counters::compile_failures}}},
      {"damaged_entries", "Cache entries that were found damaged.", {{"", &Counters::damaged_entries}}},
      {"remote_errors",
       "Times that the remote cache was slow, out of reach or refused a command.",
       {{"", &Counters::remote_errors}}},
      {"module_loads", "Binaries loaded into a device.", {{"", &Counters::module_loads}}},
      {"compile_seconds", "Time in the compiler.", {{"", &Counters::compile_ns}}},
      {"disk_seconds", "Time reading and writing cache entries.", {{"", &Counters::disk_ns}}},
      {"remote_seconds", "Time reading and writing the remote cache.", {{"", &Counters::remote_ns}}},
      {"wait_seconds", "Time waiting for another thread's or process's compile.", {{"", &Counters::wait_ns}}},
      {"load_seconds", "Time loading binaries into a device.", {{"", &Counters::load_ns}}},
  };
}

}  // namespace

std::string prometheus_text(const CountersByTemplate& counters) {
  CountersByTemplate by_label;  // names that differ only in invalid bytes are one series
  for (const auto& [name, each] : counters) by_label[template_label(name)] += each;

  constexpr std::uint64_t second = 1'000'000'000;
  std::string text;
  for (const auto& [name, help, all_series] : all_metrics()) {
    text += base::format("# HELP oncejit_{0}_total {1}\n# TYPE oncejit_{0}_total counter\n", name, help);
    for (const auto& [label, each] : by_label) {
      for (const auto& series : all_series) {
        const std::uint64_t value = series.value(each);
        text +=
            base::format("oncejit_{}_total{{{}{}}} {}\n", name, label, series.label,
                         name.ends_with("_seconds") ? base::format("{}.{:09}", value / second, value % second)
                                                    : std::to_string(value));
      }
    }
  }
  return text;
}

}  // namespace oncejit
