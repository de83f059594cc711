#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "jit/deploy/manifest_format.hpp"
#include "jit/source/declarations.hpp"

namespace oncejit {
namespace jit {
namespace {

namespace fs = std::filesystem;

fs::path real_folder(const fs::path& folder) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(folder, error);
  return ((error ? folder.lexically_normal() : real) / "").parent_path();
}

/// A path that shares only the root with the manifest, as a system's headers do, does not move with it.
fs::path portable_folder(const fs::path& folder, const fs::path& from) {
  std::error_code no_working_folder;
  const fs::path real = real_folder(fs::absolute(folder.empty() ? "." : folder, no_working_folder));
  const fs::path start = real_folder(from);
  const auto [own, other] = std::ranges::mismatch(real, start);
  const bool related = std::distance(real.begin(), own) > 1 || other == start.end();
  return related ? real.lexically_relative(start) : real;
}

/// A link to the file itself is kept, because the template's name and its includes go by where the link is.
fs::path portable_file(const fs::path& file, const fs::path& from) {
  const fs::path folder = portable_folder(file.parent_path(), from);
  return folder == "." ? file.filename() : folder / file.filename();
}

std::string inline_list(const std::vector<std::string>& items) { return '[' + base::join(items, ", ") + ']'; }

std::string list_of_lines(const std::vector<std::string>& items, std::size_t indent) {
  const std::string margin = '\n' + std::string(indent, ' ');
  return items.empty() ? "[]" : base::format("[{0}  {1}{0}]", margin, base::join(items, ',' + margin + "  "));
}

std::string value_text(const std::string& text) {
  const Value value = parse_value(text);
  return value.kind != Value::Kind::symbol && spelling_of(value) == text ? text : json_string(text);
}

}  // namespace

std::string settings_text(const Settings& settings) {
  std::vector<std::string_view> names;
  std::map<std::string_view, std::vector<std::string>> values;
  for (const auto& [name, value] : settings) {
    if (!values.contains(name)) names.push_back(name);
    values[name].push_back(value_text(value));
  }
  std::vector<std::string> fields;
  for (const auto name : names) {
    const auto& given = values[name];
    fields.push_back(
        base::format("{}: {}", json_string(name), given.size() == 1 ? given[0] : inline_list(given)));
  }
  return '{' + base::join(fields, ", ") + '}';
}

std::string origin_text(const Manifest::Entry& entry, const fs::path& folder) {
  std::vector<std::string> fields;
  if (entry.kind == Manifest::Entry::Kind::builtin) {
    fields.push_back("\"builtin\": " + json_string(entry.name));
  } else if (entry.kind == Manifest::Entry::Kind::file) {
    fields.push_back("\"file\": " + json_string(portable_file(entry.file, folder).native()));
  } else {
    std::vector<std::string> lines;
    for (const auto line : base::lines(entry.source)) lines.push_back(json_string(line));
    fields.push_back("\"name\": " + json_string(entry.name));
    fields.push_back("\"source\": " + list_of_lines(lines, 6));
  }

  std::vector<std::string> dirs;
  std::vector<std::string> options;
  for (const auto& dir : entry.options.include_dirs)
    dirs.push_back(json_string(portable_folder(dir, folder).native()));
  for (const auto& option : entry.options.compiler_options) options.push_back(json_string(option));
  if (!dirs.empty()) fields.push_back("\"include_dirs\": " + inline_list(dirs));
  if (!options.empty()) fields.push_back("\"options\": " + inline_list(options));
  return base::join(fields, ",\n      ");
}

std::string entry_text(const Manifest::Entry& entry, const fs::path& folder) {
  std::vector<std::string> lines(entry.specializations.size());
  std::ranges::transform(entry.specializations, lines.begin(), settings_text);
  return base::format("{{\n      {},\n      \"specializations\": {}\n    }}", origin_text(entry, folder),
                      list_of_lines(lines, 6));
}

}  // namespace jit

std::string Manifest::text(const std::filesystem::path& file) const {
  std::vector<std::string> names;
  std::vector<std::string> entries;
  for (const auto& target : targets) names.push_back(jit::json_string(target.name()));
  for (const auto& entry : templates) entries.push_back(jit::entry_text(entry, jit::manifest_folder(file)));
  return base::format("{{\n  \"oncejit_manifest\": {},\n  \"targets\": {},\n  \"templates\": {}\n}}\n",
                      jit::manifest_version, jit::inline_list(names), jit::list_of_lines(entries, 2));
}

}  // namespace oncejit
