// The one file that compiles fmt.
#define FMT_HEADER_ONLY 1
#include "wording.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include <fmt/format.h>

namespace oncejit::cli {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string count_text(std::uint64_t count) {
  return count < 1000 ? std::to_string(count) : format("{},{:03}", count_text(count / 1000), count % 1000);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  if (count == 1) return format("1 {}", noun);
  if (noun.ends_with('y')) return format("{} {}ies", count_text(count), noun.substr(0, noun.size() - 1));
  return format("{} {}s", count_text(count), noun);
}

std::string size_text(std::uint64_t bytes) {
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return format("{} B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return format("{:.1f} {}", size, units[unit]);
}

std::string duration_text(std::chrono::duration<double> time) {
  const double seconds = time.count();
  if (seconds == 0) return "0 s";
  if (seconds < 1e-3) return format("{:.0f} µs", seconds * 1e6);
  return seconds < 1 ? format("{:.1f} ms", seconds * 1e3) : format("{:.2f} s", seconds);
}

std::string age_text(std::chrono::system_clock::time_point then) {
  const auto age = std::chrono::duration_cast<std::chrono::seconds>(std::chrono::system_clock::now() - then);
  const std::int64_t seconds = std::max<std::int64_t>(age.count(), 0);
  if (seconds < 60) return format("{} s ago", seconds);
  if (seconds < 3600) return format("{} min ago", seconds / 60);
  return seconds < 86400 ? format("{} h ago", seconds / 3600) : format("{} d ago", seconds / 86400);
}

std::string time_text(std::chrono::sys_seconds time) {
  const std::time_t seconds = time.time_since_epoch().count();
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

}  // namespace oncejit::cli
