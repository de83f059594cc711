// Numbers and times, as people read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

namespace oncejit::cli {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

/// An object, because a call of a function by this name would also find `std::format` through its arguments.
inline constexpr auto format = []<class... Arguments>(fmt::format_string<const Arguments&...> pattern,
                                                      const Arguments&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
};

template <class Range>
std::string joined(const Range& parts, std::string_view separator) {
  std::string text;
  for (const auto& part : parts) text.append(text.empty() ? "" : separator).append(part);
  return text;
}

/// `12,345`
std::string count_text(std::uint64_t count);
/// `1 compile`, `2 compiles`, `3 entries`
std::string counted(std::uint64_t count, std::string_view noun);
/// `1.5 MiB`
std::string size_text(std::uint64_t bytes);
/// `85.2 ms`
std::string duration_text(std::chrono::duration<double> time);
/// `3 h ago`
std::string age_text(std::chrono::system_clock::time_point then);
/// `2031-05-17T09:30:00Z`
std::string time_text(std::chrono::sys_seconds time);

}  // namespace oncejit::cli
