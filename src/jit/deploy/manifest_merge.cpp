// Adds to a manifest by inserting text, so that a person's comments, order and layout stay.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "cache/held_file.hpp"
#include "jit/deploy/manifest_format.hpp"
#include "jit/source/declarations.hpp"

namespace oncejit {
namespace jit {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds manifest_lock_patience{5};

class JsonInsertions {
 public:
  JsonInsertions(std::string_view text, const JsonDocument& document) : text_(text), document_(document) {}

  /// Adds `items` to the list `field` of `object`, each on a new line unless `indent` is 0.
  void append(const JsonNode& object, std::string_view field, const std::vector<std::string>& items,
              std::size_t indent) {
    if (items.empty()) return;
    const std::string margin = indent != 0 ? '\n' + std::string(indent, ' ') : " ";
    const std::string closing = indent != 0 ? margin.substr(0, margin.size() - 2) : "";
    const std::string added = margin + base::join(items, ',' + margin);
    const JsonNode* list = object.find(field);
    if (list == nullptr) {
      insert(object.begin + 1, base::format("\n  \"{}\": [{}{}],", field, added, closing));
    } else if (list->kind == JsonNode::Kind::string) {
      insert(text_.rfind('"', list->end - 2), "[");  // a target's name, which has no quote in it
      insert(list->end, ',' + added + ']');
    } else {
      if (!list->children.empty() && !document_.has_trailing_comma(*list))
        insert(list->children.back().end, ",");
      // After a comment on the last element, and never inside one that runs to the end of its line.
      const std::size_t bracket = list->end - 1;
      const std::size_t blanks = text_.find_last_not_of(" \t\r\n", bracket - 1) + 1;
      const std::size_t line_end = std::min(text_.find_first_of("\r\n", blanks), bracket);
      if (line_end == bracket) {
        insert(blanks, (indent == 0 && list->children.empty() ? added.substr(1) : added) + closing);
      } else {
        insert(line_end, indent != 0 ? added : "\n   " + added);
      }
    }
  }

  [[nodiscard]] std::string text() const {
    const bool windows_line_ends = text_.find("\r\n") != std::string_view::npos;
    std::string text;
    std::size_t copied = 0;
    for (const auto& [offset, added] : insertions_) {
      text += text_.substr(copied, offset - copied);
      copied = offset;
      for (const char letter : added) {
        if (letter == '\n' && windows_line_ends) text += '\r';
        text += letter;
      }
    }
    return text.append(text_.substr(copied));
  }

 private:
  void insert(std::size_t offset, const std::string& added) { insertions_[offset] += added; }

  std::string_view text_;
  const JsonDocument& document_;
  std::map<std::size_t, std::string> insertions_;
};

/// Whether `line` stands for all that `wanted` does.
template <class Implied>
bool covers(const Settings& line, const Settings& wanted, const Implied& implied) {
  const auto names = [](const Settings& settings, const std::string& name) {
    return std::ranges::find(settings, name, &Settings::value_type::first) != settings.end();
  };
  const auto is_given = [&](const Settings::value_type& setting) {
    const auto same = [&](const auto& listed) {
      return listed.first == setting.first && parse_value(listed.second) == parse_value(setting.second);
    };
    return names(line, setting.first) ? std::ranges::any_of(line, same) : implied(setting);
  };
  return std::ranges::all_of(wanted, is_given) &&
         std::ranges::all_of(line, [&](const auto& listed) { return names(wanted, listed.first); });
}

}  // namespace

std::string merged_text(std::string_view text, const fs::path& file, const Manifest& manifest,
                        const ImpliedValue& implied) {
  const fs::path folder = manifest_folder(file);
  const JsonDocument document(text, file);
  Manifest all = read_manifest(document, folder);
  const std::size_t old_entries = all.templates.size();

  std::vector<std::string> new_targets;
  for (const auto& target : manifest.targets) {
    if (std::ranges::find(all.targets, target) != all.targets.end()) continue;
    all.targets.push_back(target);
    new_targets.push_back(json_string(target.name()));
  }

  std::map<std::string, std::vector<std::size_t>> by_origin;
  for (std::size_t i = 0; i < old_entries; ++i) by_origin[origin_text(all.templates[i], folder)].push_back(i);
  std::map<std::size_t, std::vector<std::string>> new_lines;
  const JsonNode* nodes = document.root().find("templates");
  const auto has_list = [&](std::size_t i) {
    return i >= old_entries || nodes->children[i].find("specializations") != nullptr;
  };
  for (std::size_t i = 0; i < manifest.templates.size(); ++i) {
    const Manifest::Entry& entry = manifest.templates[i];
    auto& same = by_origin[origin_text(entry, folder)];
    const auto is_implied = [&](const auto& setting) { return implied && implied(i, setting); };
    for (const auto& wanted : entry.specializations) {
      const auto is_listed = [&](std::size_t known) {
        return std::ranges::any_of(all.templates[known].specializations,
                                   [&](const Settings& line) { return covers(line, wanted, is_implied); });
      };
      if (std::ranges::any_of(same, is_listed)) continue;
      // An entry with no list stands for the whole domain, which a list would take from it.
      if (same.empty() || !has_list(same.back())) {
        same.push_back(all.templates.size());
        all.templates.push_back({entry.kind, entry.name, entry.file, entry.source, entry.options});
      }
      all.templates[same.back()].specializations.push_back(wanted);
      if (same.back() < old_entries) new_lines[same.back()].push_back(settings_text(wanted));
    }
  }

  std::vector<std::string> new_entries;
  for (const auto& entry : std::span(all.templates).subspan(old_entries))
    new_entries.push_back(entry_text(entry, folder));
  JsonInsertions insertions(text, document);
  insertions.append(document.root(), "targets", new_targets, 0);
  for (const auto& [i, lines] : new_lines) insertions.append(nodes->children[i], "specializations", lines, 8);
  insertions.append(document.root(), "templates", new_entries, 4);
  return insertions.text();
}

void merge_into_file(const fs::path& file, const Manifest& manifest, const ImpliedValue& implied) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(manifest_folder(file) / file.filename(), error);  // keeps a link
  if (error) base::fail(Errc::io, "cannot write {}: {}", file.native(), error.message());
  const auto folder = cache::Folder::make_top(real.parent_path(), cache::Folder::Access::plain);
  const auto lock = cache::HeldFile::lock(folder, "manifest", manifest_lock_patience);

  struct stat status{};
  const bool exists = ::stat(real.c_str(), &status) == 0;
  const std::string before = exists ? base::read_file(real, most_manifest_bytes) : "";
  const std::string after =
      merged_text(base::trim(before).empty() ? Manifest().text(file) : before, file, manifest, implied);
  if (after == before) return;
  std::ignore = Manifest::parse(after, file);  // it may have grown past a limit
  if (exists && ::access(real.c_str(), W_OK) != 0)
    base::fail(Errc::io, "cannot write {}: {}", file.native(), base::system_message());

  cache::HeldFile draft = cache::HeldFile::draft(folder);
  draft.write(after);
  draft.sync();
  if (!lock.still_held())
    base::fail(Errc::io, "cannot write {}: other processes keep it locked; try again", file.native());
  draft.publish(folder, real.filename());
  if (exists) ::chmod(real.c_str(), status.st_mode);
}

}  // namespace jit

void Manifest::add_to(const std::filesystem::path& file) const { jit::merge_into_file(file, *this, {}); }

}  // namespace oncejit
