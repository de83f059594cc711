// Formatting, and errors made from it. Only text.cpp compiles fmt's implementation, which takes seconds.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

#include <oncejit/error.hpp>

namespace oncejit::base {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <class... Arguments>
std::string format(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Errc code, fmt::format_string<const Arguments&...> pattern,
                                                 const Arguments&... arguments) {
  throw Error(code, format_packed(pattern, fmt::make_format_args(arguments...)));
}

template <class Range>
std::string join(const Range& parts, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& part : parts) {
    if (!first) text += separator;
    text += part;
    first = false;
  }
  return text;
}

/// The pieces between separators, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// The lines without their `\n`, empty ones too. A last `\n` starts no line.
std::vector<std::string_view> lines(std::string_view text);

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

}  // namespace oncejit::base
