#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace oncejit::cli {

/// The hunks of a unified diff, line by line. It is a shortest one unless over 2,000 lines changed.
std::vector<std::string> unified_diff(std::string_view before, std::string_view after);

}  // namespace oncejit::cli
