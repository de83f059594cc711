#include "line_diff.hpp"

#include <algorithm>

#include "printable.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

using Lines = std::vector<std::string_view>;

constexpr int most_edits = 2000;
constexpr std::size_t context_lines = 3;

/// A mark for each line of the diff: ' ' kept, '-' removed, '+' added. This is Myers' algorithm:
/// `reach[edits][added]` is how many lines of `before` can be passed with that many edits and additions.
std::string edit_marks(const Lines& before, const Lines& after) {
  const auto old_size = static_cast<int>(before.size());
  const auto new_size = static_cast<int>(after.size());
  std::vector<std::vector<int>> reach;
  const auto ends_by_adding = [&](int edits, int added) {
    return added == edits || (added > 0 && reach[edits - 1][added - 1] > reach[edits - 1][added]);
  };
  const auto start_of_run = [&](int edits, int added) {
    if (edits == 0) return 0;
    return ends_by_adding(edits, added) ? reach[edits - 1][added - 1] : reach[edits - 1][added] + 1;
  };
  const auto trace_back = [&](int edits, int added) {
    std::string marks;
    for (; edits >= 0; --edits) {
      marks.append(reach[edits][added] - start_of_run(edits, added), ' ');
      if (edits > 0) marks += ends_by_adding(edits, added) ? '+' : '-';
      if (edits > 0 && marks.back() == '+') --added;
    }
    return std::string(marks.rbegin(), marks.rend());
  };

  for (int edits = 0; edits <= most_edits; ++edits) {
    reach.emplace_back();
    for (int added = 0; added <= edits; ++added) {
      const int shift = added - (edits - added);
      int at = start_of_run(edits, added);
      while (at < old_size && at + shift < new_size && before[at] == after[at + shift]) ++at;
      reach.back().push_back(at);
      if (at == old_size && at + shift == new_size) return trace_back(edits, added);
    }
  }
  return std::string(before.size(), '-') + std::string(after.size(), '+');
}

}  // namespace

std::vector<std::string> unified_diff(std::string_view before, std::string_view after) {
  const Lines old_lines = lines_of(before);
  const Lines new_lines = lines_of(after);
  const std::string marks = edit_marks(old_lines, new_lines);
  const std::string gap((2 * context_lines) + 1, ' ');
  const auto range = [](std::size_t start, std::size_t end) {
    return format("{},{}", end > start ? start + 1 : start, end - start);
  };

  std::vector<std::string> lines;
  std::size_t old_at = 0;
  std::size_t new_at = 0;
  for (std::size_t at = 0, change = 0; (change = marks.find_first_not_of(' ', at)) != std::string::npos;) {
    const std::size_t skipped = change - at - std::min(change - at, context_lines);
    const std::size_t last_change = marks.find_last_not_of(' ', marks.find(gap, change));
    const std::size_t end = std::min(last_change + 1 + context_lines, marks.size());
    const std::size_t old_start = old_at += skipped;
    const std::size_t new_start = new_at += skipped;
    const std::size_t heading = lines.size();
    lines.emplace_back();
    for (at += skipped; at < end; ++at) {
      lines.push_back(marks[at] + std::string(marks[at] == '+' ? new_lines[new_at] : old_lines[old_at]));
      old_at += marks[at] == '+' ? 0 : 1;
      new_at += marks[at] == '-' ? 0 : 1;
    }
    lines[heading] = format("@@ -{} +{} @@", range(old_start, old_at), range(new_start, new_at));
  }
  return lines;
}

}  // namespace oncejit::cli
