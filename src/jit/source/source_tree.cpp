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

void check_no_outside_input(const std::vector<Word>& words, const Origin& origin) {
  for (const auto& word : words) {
    if (word.text == "__TIME__" || word.text == "__DATE__" || word.text == "__TIMESTAMP__") {
      base::fail(Errc::invalid_template,
                 "{}:{}: {} would make the binary depend on the clock, which no key covers; remove it",
                 origin.path.native(), word.line, word.text);
    }
    if (word.text.starts_with('.')) {
      base::fail(Errc::invalid_template, "{}:{}: the assembler's {} would escape the key; use #include",
                 origin.path.native(), word.line, word.text);
    }
  }
}

void check_no_declaration(const std::vector<Directive>& directives, const Origin& origin) {
  for (const auto& directive : directives) {
    if (is_declaration(directive)) {
      base::fail(Errc::invalid_template, "{}:{}: a header cannot hold a declaration; move it to the template",
                 origin.path.native(), directive.line);
    }
  }
}

}  // namespace

SourceTree::SourceTree(MemoryFile root, Origin origin, const TemplateOptions& options,
                       const std::vector<std::string>& implied_headers)
    : include_dirs_(options.include_dirs) {
  for (std::string option : options.compiler_options) {
    if (const auto equals = option.find('='); option.starts_with("-D") && equals != std::string::npos) {
      macros_.add(option.replace(equals, 1, " ").substr(2));
    }
  }
  add_unit(std::move(root.name), std::move(root.text), std::move(origin), 0);
  for (const auto& name : implied_headers)
    implied_.push_back(open({Origin::Kind::builtin, name}, name, 1).value_or(0));
  follow_references(
      [&](const Reference& reference, std::size_t includer) { return find_own(reference, includer); });

  cache::Hasher hasher;
  hasher.add(implied_.size()).add(units_.size());
  for (const auto& unit : units_) {
    hasher.add(unit.file.hash);
    if (unit.twin) hasher.add("twin").add(*unit.twin);
    for (const auto& site : unit.sites) {
      for (const auto& reference : site.references) hasher.add(reference.unit ? *reference.unit + 1 : 0);
    }
  }
  hash_ = hasher.finish();
}

void SourceTree::add_vendor_headers(const std::vector<fs::path>& dirs) {
  const std::size_t own_units = units_.size();
  first_vendor_unit_ = own_units;
  std::map<std::string, std::size_t> own_by_name;
  for (const auto& unit : units_) {
    for (const auto& site : unit.sites) {
      for (const auto& reference : site.references) {
        if (reference.unit && !reference.quoted) own_by_name.emplace(reference.name, *reference.unit);
      }
    }
  }
  follow_references([&](const Reference& reference, std::size_t includer) -> std::optional<std::size_t> {
    // The user's folders were searched at load, and must not be read again.
    if (includer >= own_units) {
      if (const auto unit = find_beside(reference, includer)) return unit;
      if (const auto own = own_by_name.find(reference.name); own != own_by_name.end()) return own->second;
    }
    return find_in(dirs, reference.name, units_[includer].depth + 1);
  });
}

void SourceTree::add_unit(std::string name, std::string text, Origin origin, int depth) {
  total_bytes_ += text.size();
  if (depth > most_include_depth || units_.size() == most_files || total_bytes_ > most_total_bytes) {
    base::fail(Errc::invalid_template,
               "{}: includes may nest {} deep, and hold {} files of {} MiB in all; include less",
               origin.path.native(), most_include_depth, most_files, most_total_bytes >> 20U);
  }
  const bool own = !first_vendor_unit_ && (depth == 0 || origin.kind != Origin::Kind::builtin);
  std::vector<Word> words;
  const auto directives = scan(text, own ? &words : nullptr);
  check_no_outside_input(words, origin);
  if (depth > 0) check_no_declaration(directives, origin);

  const Hash hash = cache::hash_of(text);
  Unit unit{.file = {std::move(name), hash, std::move(text)},
            .origin = std::move(origin),
            .depth = depth,
            .kernels = kernel_heads(words)};
  for (const auto& directive : directives) {
    if (auto site = include_site(directive)) unit.sites.push_back(std::move(*site));
    if (directive.name == "define") macros_.add(directive.rest);
  }
  units_.push_back(std::move(unit));
}

template <class Find>
void SourceTree::follow_references(const Find& find) {
  // A header may define a macro that an earlier one includes by, so this goes on until no file is new.
  for (std::size_t known = 0; std::exchange(known, units_.size()) != units_.size();) {
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      auto sites = std::move(units_[unit].sites);  // held apart, because `find` appends to `units_`
      for (auto& site : sites) {
        // The template's author can write the name out. A library's user cannot.
        if (site.by_macro && unit > 0) list_macro_references(site);
        for (auto& reference : site.references) {
          if (!reference.unit) reference.unit = find(reference, unit);
        }
      }
      units_[unit].sites = std::move(sites);
    }
  }
}

void SourceTree::list_macro_references(IncludeSite& site) const {
  const auto spellings = macros_.spellings(site.directive.rest);
  site.refusal = spellings ? "" : macro_include_refusal;
  for (const auto& spelling : spellings.value_or(std::vector<std::string>())) {
    const std::string name = spelling.substr(1, spelling.size() - 2);
    if (std::ranges::find(site.references, name, &Reference::name) != site.references.end()) continue;
    site.references.push_back({.name = name, .quoted = spelling.starts_with('"')});
  }
}

std::optional<std::size_t> SourceTree::find_own(const Reference& reference, std::size_t includer) {
  const int depth = units_[includer].depth + 1;
  if (reference.name.starts_with("oncejit/")) {
    if (const auto unit = open({Origin::Kind::builtin, reference.name}, reference.name, depth)) return unit;
  }
  if (const auto unit = find_beside(reference, includer)) return unit;
  return find_in(include_dirs_, reference.name, depth);
}

std::optional<std::size_t> SourceTree::find_beside(const Reference& reference, std::size_t includer) {
  const Unit& from = units_[includer];
  if (!reference.quoted || from.origin.kind == Origin::Kind::string) return std::nullopt;
  const auto name = (fs::path(from.file.name).parent_path() / reference.name).lexically_normal();
  return open({from.origin.kind, from.origin.path.parent_path() / reference.name}, name, from.depth + 1);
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
  const std::size_t unit = units_.size();
  const std::string file = "file " + fs::canonical(origin.path, error).native();
  const auto folder = fs::canonical(fs::absolute(origin.path, error).parent_path(), error);
  // Two spellings of one file in one folder are one header.
  const auto [place, is_new_place] = seen_.try_emplace(file + '\0' + folder.native(), unit);
  tried->second = place->second;
  if (!is_new_place) return tried->second;
  add_unit(name, clean_text(base::read_file(origin.path, most_source_bytes), origin.path.native()), origin,
           depth);
  if (const auto first = seen_.try_emplace(file, unit).first->second.value_or(unit); first != unit)
    units_[first].twin = units_[unit].twin = first;
  return unit;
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

void SourceTree::check_kernels(const Declarations& declarations) const {
  for (const auto& unit : units_)
    check_parameter_order(declarations, unit.kernels, unit.origin.path.native());
}

std::vector<SourceFile> SourceTree::files() const {
  std::vector<SourceFile> files;
  for (std::size_t unit = 0; unit < first_vendor_unit_.value_or(units_.size()); ++unit)
    files.push_back(units_[unit].file);
  return files;
}

}  // namespace oncejit::jit
