#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <oncejit/binary.hpp>

namespace oncejit {

struct ONCEJIT_API Counters {
  std::uint64_t launches = 0;
  std::uint64_t memory_hits = 0;  // requests that found their binary in this process
  std::uint64_t disk_hits = 0;
  std::uint64_t compiles = 0;
  std::uint64_t compile_failures = 0;
  std::uint64_t damaged_entries = 0;
  std::uint64_t module_loads = 0;
  std::uint64_t compile_ns = 0;
  std::uint64_t disk_ns = 0;  // reading and writing entries
  std::uint64_t wait_ns = 0;  // waiting for another thread's or process's compile
  std::uint64_t load_ns = 0;  // loading modules into a device
  std::uint64_t remote_hits = 0;
  std::uint64_t remote_errors = 0;  // times that the server was slow, out of reach or refused a command
  std::uint64_t remote_ns = 0;      // reading and writing its entries
  std::array<std::uint64_t, reason_names.size()> compiles_by_reason{};

  [[nodiscard]] std::uint64_t compiles_for(Reason reason) const {
    return compiles_by_reason[static_cast<std::size_t>(reason)];
  }
  Counters& operator+=(const Counters& other);
  Counters& operator-=(const Counters& other);
  bool operator==(const Counters&) const = default;
};

/// Every scalar counter with its name, for code that prints or stores them all.
inline constexpr std::array<std::pair<std::string_view, std::uint64_t Counters::*>, 14> counter_fields{{
    {"launches", &Counters::launches},
    {"memory_hits", &Counters::memory_hits},
    {"disk_hits", &Counters::disk_hits},
    {"compiles", &Counters::compiles},
    {"compile_failures", &Counters::compile_failures},
    {"damaged_entries", &Counters::damaged_entries},
    {"module_loads", &Counters::module_loads},
    {"compile_ns", &Counters::compile_ns},
    {"disk_ns", &Counters::disk_ns},
    {"wait_ns", &Counters::wait_ns},
    {"load_ns", &Counters::load_ns},
    {"remote_hits", &Counters::remote_hits},
    {"remote_errors", &Counters::remote_errors},
    {"remote_ns", &Counters::remote_ns},
}};

using CountersByTemplate = std::map<std::string, Counters, std::less<>>;

ONCEJIT_API Counters total(const CountersByTemplate& counters);

/// The Prometheus text exposition of the counters, labelled by template.
ONCEJIT_API std::string prometheus_text(const CountersByTemplate& counters);

/// Something that happened on a miss. Hits raise no events.
struct Event {
  enum class Kind : std::uint8_t {
    compile_started,  // followed, on the same thread, by `compiled` or `compile_failed`
    compiled,
    compile_failed,
    disk_hit,
    damaged_entry,
    storm,  // of the record, only the template's name is set
    remote_hit,
    remote_failed,  // as for a storm
  };

  Kind kind = Kind::compiled;
  Record record;
  std::chrono::nanoseconds duration{};
  std::string message;  // the log line
};

constexpr std::string_view name_of(Event::Kind kind) {
  constexpr std::array<std::string_view, 8> names{"compile_started", "compiled",      "compile_failed",
                                                  "disk_hit",        "damaged_entry", "storm",
                                                  "remote_hit",      "remote_failed"};
  return names[static_cast<std::size_t>(kind)];
}

enum class LogLevel : std::uint8_t { debug, info, warn, error, off };

}  // namespace oncejit
