#include <algorithm>

#include "commands.hpp"
#include "line_diff.hpp"
#include "records.hpp"
#include "table.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

struct FileChange {
  std::optional<std::string> before;  // the file's name on each side that has it
  std::optional<std::string> after;
  std::vector<std::string> lines;
};

/// The templates are compared whatever they are called, and the headers by name.
std::vector<FileChange> file_changes(Session& session, std::vector<SourceFile> before,
                                     const std::vector<SourceFile>& after) {
  std::vector<FileChange> changes;
  for (const auto& file : after) {
    const auto old =
        &file == after.data() ? before.begin() : std::ranges::find(before, file.name, &SourceFile::name);
    if (old == before.end()) {
      changes.push_back({{}, file.name, unified_diff({}, file.text)});
      continue;
    }
    if (old->hash != file.hash) {
      if (old->text.empty() || file.text.empty())
        session.warn(format("{} is empty in one entry, which may have had no room for its text", file.name));
      changes.push_back({old->name, file.name, unified_diff(old->text, file.text)});
    }
    before.erase(old);
  }
  for (const auto& file : before) changes.push_back({file.name, {}, unified_diff(file.text, {})});
  return changes;
}

void print_change(Console& out, const FileChange& change) {
  out.line();
  out.line("--- " + change.before.value_or("/dev/null"), Style::bold);
  out.line("+++ " + change.after.value_or("/dev/null"), Style::bold);
  for (const auto& line : change.lines) {
    constexpr std::array styles{Style::plain, Style::red, Style::green, Style::cyan};
    out.line(line, styles.at(std::string_view(" -+@").find(line[0])));
  }
}

}  // namespace

void diff(Session& session, const DiffArguments& arguments) {
  const Cache cache(session.options());
  const Key old_key = cache.resolve(arguments.before);
  const Key new_key = cache.resolve(arguments.after);
  const Binary before = cache.read(old_key);
  const Binary after = cache.read(new_key);
  const auto found = differences(before, after);
  const auto changes = file_changes(session, before.sources, after.sources);

  if (session.json) {
    const auto difference_json = [](const Difference& one) {
      return Json::object({{"reason", name_of(one.reason)}, {"name", one.name}, {"explanation", one.text}});
    };
    const auto change_json = [](const FileChange& one) {
      return Json::object({{"before", one.before}, {"after", one.after}, {"lines", Json::array(one.lines)}});
    };
    return session.out.json(Json::object({{"before", request_json(old_key, before.record)},
                                          {"after", request_json(new_key, after.record)},
                                          {"differences", Json::array(found, difference_json)},
                                          {"files", Json::array(changes, change_json)}}));
  }
  Table table = Table::facts();
  table.add({Cell("- " + short_key(old_key), Style::red), record_text(before.record)});
  table.add({Cell("+ " + short_key(new_key), Style::green), record_text(after.record)});
  table.add({});
  for (const auto& one : found) table.add({Cell(std::string(name_of(one.reason)), Style::bold), one.text});
  table.print(session.out);
  if (found.empty()) session.out.line("They are the same entry.");
  for (const auto& change : changes) print_change(session.out, change);
}

}  // namespace oncejit::cli
