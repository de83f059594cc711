// Text as a terminal shows it. These need a UTF-8 locale for `LC_CTYPE`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace oncejit::cli {

/// Writes control characters, and bytes that are not UTF-8, as `\x1b`. Those in `kept` stay.
std::string printable(std::string_view text, std::string_view kept = {});

/// The columns that printable text takes.
std::size_t width_of(std::string_view text);

/// The longest start of printable text that takes at most `width` columns, and at least one character.
std::string_view start_within(std::string_view text, std::size_t width);

/// Breaks printable text into lines at spaces. A word that is longer than `width`, such as a path, stays
/// whole.
std::vector<std::string_view> wrapped(std::string_view text, std::size_t width);

/// The lines of a text, without their line ends.
std::vector<std::string_view> lines_of(std::string_view text);

}  // namespace oncejit::cli
