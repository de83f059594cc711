#include "jit/source/source_tree.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "jit/source/embedded.hpp"

namespace oncejit::jit {
namespace {

namespace fs = std::filesystem;

constexpr int most_include_depth = 100;
constexpr std::size_t most_files = 10'000;
constexpr std::size_t most_total_bytes = std::size_t{128} << 20U;

/// Refuses what a user's file may not hold.
void check_own_file(const std::vector<Directive>& directives, const std::vector<Word>& words,
                    const Origin& origin) {
  for (const auto& word : words) {
    if (word.text == "__TIME__" || word.text == "__DATE__" || word.text == "__TIMESTAMP__") {
      base::fail(Errc::invalid_template,
                 "{}:{}: {} would make the binary depend on the clock, which no key covers; remove it",
                 origin.path.native(), word.line, word.text);
    }
  }
  for (const auto& directive : directives) {
    if (directive.name == "pragma" && directive.rest.starts_with("oncejit ")) {
      base::fail(Errc::invalid_template, "{}:{}: a header cannot hold a declaration; move it to the template",
                 origin.path.native(), directive.line);
    }
  }
}

bool is_file_name_letter(char letter) {
  return is_word_letter(letter) || letter == '.' || letter == '-' || letter == '/';
}

}  // namespace

SourceTree::SourceTree(MemoryFile root, Origin origin, std::vector<fs::path> include_dirs,
                       const std::vector<std::string>& implied_headers)
    : include_dirs_(std::move(include_dirs)) {
  add_unit(std::move(root.name), std::move(root.text), std::move(origin), 0);
  for (const auto& name : implied_headers)
    implied_.push_back(open({Origin::Kind::builtin, name}, name, 1).value_or(0));
  follow_references(
      [&](const Reference& reference, std::size_t includer) { return find_own(reference, includer); });

  cache::Hasher hasher;
  hasher.add(implied_.size()).add(units_.size());
  for (const auto& unit : units_) {
    hasher.add(unit.file.hash);
    for (const auto& site : unit.sites) {
      for (const auto& reference : site.references) hasher.add(reference.unit ? *reference.unit + 1 : 0);
    }
  }
  hash_ = hasher.finish();
}

void SourceTree::add_vendor_headers(const std::vector<fs::path>& dirs) {
  const std::size_t own_units = units_.size();
  first_vendor_unit_ = own_units;
  follow_references([&](const Reference& reference, std::size_t includer) {
    // The user's folders were searched for the user's files at load, and must not be read again.
    const auto own = includer < own_units ? std::nullopt : find_own(reference, includer);
    return own ? own : find_in(dirs, reference.name, units_[includer].depth + 1);
  });
}

std::optional<SourceTree::Site> SourceTree::site_of(const Directive& directive) {
  const std::string_view rest = directive.rest;
  Site site;
  const auto add_reference = [&](std::size_t begin) {
    if (begin >= rest.size() || (rest[begin] != '"' && rest[begin] != '<')) return false;
    const auto end = rest.find(rest[begin] == '"' ? '"' : '>', begin + 1);
    if (end == std::string_view::npos) return false;
    const auto name = rest.substr(begin + 1, end - begin - 1);
    if (name.starts_with('/')) {
      site.refusal =
          "an absolute path would tie the key to this machine; use a relative name and an include folder";
    } else {
      site.references.push_back({begin, std::string(name), rest[begin] == '"'});
    }
    return true;
  };
  constexpr std::string_view by_macro = "a header named by a macro would escape the key; write its name out";

  if (directive.name == "include") {
    if (!add_reference(0)) site.refusal = by_macro;
  } else if (directive.name == "include_next" || directive.name == "import" || directive.name == "embed") {
    site.refusal = base::format("#{} would escape the key; use #include", directive.name);
  } else if (directive.name == "if" || directive.name == "elif" || directive.name == "define") {
    // Libraries wrap the test in macros such as _CCCL_HAS_INCLUDE, so it is known by the end of its name.
    constexpr std::string_view test = "has_include";
    const std::string lower = base::lower_case(rest);
    for (auto at = lower.find(test); at != std::string::npos; at = lower.find(test, at + 1)) {
      const auto bracket = rest.find_first_not_of(' ', at + test.size());
      if (bracket == std::string_view::npos || rest[bracket] != '(') continue;
      if (!site.references.empty() && at <= site.references.back().begin + site.references.back().name.size())
        continue;
      if (!add_reference(rest.find_first_not_of(' ', bracket + 1)) && directive.name != "define")
        site.refusal = by_macro;
    }
  }
  if (site.references.empty() && site.refusal.empty()) return std::nullopt;
  site.directive = directive;
  return site;
}

void SourceTree::add_unit(std::string name, std::string text, Origin origin, int depth) {
  total_bytes_ += text.size();
  if (depth > most_include_depth || units_.size() == most_files || total_bytes_ > most_total_bytes) {
    base::fail(Errc::invalid_template,
               "{}: includes may nest {} deep, and hold {} files of {} MiB in all; include less",
               origin.path.native(), most_include_depth, most_files, most_total_bytes >> 20U);
  }
  const bool own = !first_vendor_unit_ && origin.kind != Origin::Kind::builtin;
  std::vector<Word> words;
  const auto directives = scan(text, own ? &words : nullptr);
  if (own) check_own_file(directives, words, origin);

  const Hash hash = cache::hash_of(text);
  Unit unit{.file = {std::move(name), hash, std::move(text)}, .origin = std::move(origin), .depth = depth};
  for (const auto& directive : directives) {
    if (auto site = site_of(directive)) unit.sites.push_back(std::move(*site));
  }
  units_.push_back(std::move(unit));
}

template <class Find>
void SourceTree::follow_references(const Find& find) {
  // `find` appends to `units_`, so a unit's sites are held apart while it runs.
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    auto sites = std::move(units_[unit].sites);
    for (auto& site : sites) {
      for (auto& reference : site.references) {
        if (!reference.unit) reference.unit = find(reference, unit);
      }
    }
    units_[unit].sites = std::move(sites);
  }
}

std::optional<std::size_t> SourceTree::find_own(const Reference& reference, std::size_t includer) {
  const Origin from = units_[includer].origin;
  const int depth = units_[includer].depth + 1;
  if (reference.name.starts_with("oncejit/")) {
    if (const auto unit = open({Origin::Kind::builtin, reference.name}, reference.name, depth)) return unit;
  }
  if (reference.quoted && from.kind != Origin::Kind::string) {
    const auto name =
        (fs::path(units_[includer].file.name).parent_path() / reference.name).lexically_normal();
    if (const auto unit = open({from.kind, from.path.parent_path() / reference.name}, name, depth))
      return unit;
  }
  return find_in(include_dirs_, reference.name, depth);
}

std::optional<std::size_t> SourceTree::find_in(const std::vector<fs::path>& dirs, const std::string& name,
                                               int depth) {
  for (const auto& dir : dirs) {
    if (const auto unit = open({Origin::Kind::file, dir / name}, name, depth)) return unit;
  }
  return std::nullopt;
}

std::optional<std::size_t> SourceTree::open(const Origin& origin, const std::string& name, int depth) {
  const bool builtin = origin.kind == Origin::Kind::builtin;
  const auto [tried, is_new] = seen_.try_emplace((builtin ? "builtin " : "path ") + origin.path.native());
  if (!is_new) return tried->second;

  if (builtin) {
    const auto* file = find_embedded(origin.path.native());
    if (file == nullptr) return std::nullopt;
    tried->second = units_.size();
    add_unit(name, std::string(file->text), origin, depth);
    return tried->second;
  }

  std::error_code error;
  if (!fs::is_regular_file(origin.path, error)) return std::nullopt;
  // Two spellings of one file are one header, or `#pragma once` would let it in twice.
  const auto [real, is_new_file] =
      seen_.try_emplace("file " + fs::canonical(origin.path, error).native(), units_.size());
  tried->second = real->second;
  if (is_new_file) {
    add_unit(name, clean_text(base::read_file(origin.path, most_source_bytes), origin.path.native()), origin,
             depth);
  }
  return tried->second;
}

Hash SourceTree::vendor_hash() const {
  const std::size_t first = first_vendor_unit_.value_or(units_.size());
  cache::Hasher hasher;
  for (std::size_t includer = 0; includer < units_.size(); ++includer) {
    for (const auto& site : units_[includer].sites) {
      for (const auto& reference : site.references) {
        if (!reference.unit || (includer < first && *reference.unit < first)) continue;
        hasher.add(reference.name).add(units_[*reference.unit].file.hash);
      }
    }
  }
  return hasher.finish();
}

std::vector<SourceFile> SourceTree::files() const {
  std::vector<SourceFile> files;
  for (std::size_t unit = 0; unit < first_vendor_unit_.value_or(units_.size()); ++unit)
    files.push_back(units_[unit].file);
  return files;
}

std::string SourceTree::flat_name(std::size_t unit) const {
  std::string stem = fs::path(units_[unit].file.name).stem().native().substr(0, 64);
  std::ranges::replace_if(
      stem, [](char letter) { return !is_word_letter(letter); }, '_');
  return base::format("{}.{}.{}", stem, unit, unit == 0 ? "cu" : "cuh");
}

std::string SourceTree::rewritten(const Site& site) const {
  const Directive& directive = site.directive;
  std::string refusal = site.refusal;
  if (refusal.empty() && directive.name == "include" && !site.references[0].unit) {
    refusal = base::format(
        "cannot find {}; add its folder to the include folders. Kernels have no host headers: "
        "<oncejit/device.cuh> has "
        "the fixed-width types",
        directive.rest);
  }
  if (!refusal.empty()) {
    // A conditional stays one. Calling an undefined name fails it, and the compiler shows the line.
    if (directive.name.ends_with("if"))
      return base::format("#{} oncejit_refuses(\"{}\")", directive.name, refusal);
    return "#error oncejit: " + refusal;
  }

  std::string rest = directive.rest;
  for (auto reference = site.references.rbegin(); reference != site.references.rend(); ++reference) {
    const std::string name = reference->unit ? flat_name(*reference->unit) : "oncejit-absent-header";
    rest.replace(reference->begin, reference->name.size() + 2, '"' + name + '"');
  }
  return base::format("#{} {}", directive.name, rest);
}

std::vector<MemoryFile> SourceTree::flattened() const {
  std::vector<MemoryFile> files;
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    const std::string_view text = units_[unit].file.text;
    std::string flat;
    if (unit == 0) {
      for (const auto header : implied_)
        flat += base::format("#include \"{}\"\n#line 1\n", flat_name(header));
    }
    std::size_t copied = 0;
    for (const auto& site : units_[unit].sites) {
      flat.append(text.substr(copied, site.directive.begin - copied));
      flat.append(rewritten(site)).append(line_padding(text, site.directive));
      copied = site.directive.end;
    }
    // GCC's `#pragma once` takes two files with the same bytes for one.
    flat.append(text.substr(copied)).append(base::format("\n// {}\n", unit));
    files.push_back({flat_name(unit), std::move(flat)});
  }
  return files;
}

std::string SourceTree::with_real_paths(std::string_view log) const {
  std::map<std::string, std::string, std::less<>> paths;
  for (std::size_t unit = 0; unit < units_.size(); ++unit)
    paths.emplace(flat_name(unit), units_[unit].origin.path);

  std::string text;
  while (!log.empty()) {
    const auto size =
        static_cast<std::size_t>(std::ranges::find_if_not(log, is_file_name_letter) - log.begin());
    const auto piece = log.substr(0, std::max<std::size_t>(size, 1));
    const auto path = paths.find(piece.substr(piece.rfind('/') + 1));
    text += path == paths.end() ? piece : path->second;
    log.remove_prefix(piece.size());
  }
  return text;
}

}  // namespace oncejit::jit
