#include "jit/source/include_site.hpp"

#include "base/text.hpp"
#include "jit/source/declarations.hpp"

namespace oncejit::jit {

namespace {

/// Adds the `"name"` or `<name>` at `begin` of `rest` to the site. Gives where it ends, or `npos` for none.
std::size_t add_reference(IncludeSite& site, std::string_view rest, std::size_t begin) {
  if (begin >= rest.size() || (rest[begin] != '"' && rest[begin] != '<')) return std::string_view::npos;
  const auto end = rest.find(rest[begin] == '"' ? '"' : '>', begin + 1);
  if (end == std::string_view::npos) return end;
  const auto name = rest.substr(begin + 1, end - begin - 1);
  if (name.starts_with('/')) {
    site.refusal =
        "an absolute path would tie the key to this machine; use a relative name and an include folder";
  } else {
    site.references.push_back({begin, std::string(name), rest[begin] == '"'});
  }
  return end;
}

constexpr std::string_view hiding_macro_refusal =
    "this macro would hide a header's name from the key; end its name in HAS_INCLUDE";

/// Whether a macro's body ends in the bare name of a test, and so gives it a name that would not be noticed.
bool renames_test(std::string_view definition, bool is_wrapper) {
  const auto body = base::trim(definition.substr(leading_word(definition).size()));
  if (body.ends_with("__has_include_next")) return true;
  if (is_wrapper || body.find("defined") != std::string_view::npos) return false;
  return body.ends_with("HAS_INCLUDE") || body.ends_with("__has_include");
}

/// Libraries wrap `__has_include` in macros such as _CCCL_HAS_INCLUDE, so a test is known by the end of its
/// name. A wrapper of another name would hide the header's name from the key.
void add_existence_tests(IncludeSite& site, const Directive& directive) {
  constexpr std::string_view test = "has_include";
  constexpr std::string_view next = "_next";
  const std::string_view rest = directive.rest;
  const std::string lower = base::lower_case(rest);
  const bool is_wrapper = directive.name == "define" && leading_word(lower).ends_with(test);
  if (directive.name == "define" && renames_test(rest, is_wrapper)) {
    site.refusal = hiding_macro_refusal;
    return;
  }
  for (auto at = lower.find(test); at != std::string::npos; at = lower.find(test, at)) {
    // In a macro's body, a plain `has_include` may be a function of the user's.
    const bool is_code = directive.name == "define" && rest[at] == 'h' && !rest.substr(0, at).ends_with("__");
    at += test.size();
    if (is_code) continue;
    const bool skips_folders = std::string_view(lower).substr(at).starts_with(next);
    const auto bracket = rest.find_first_not_of(' ', at + (skips_folders ? next.size() : 0));
    if (bracket == std::string_view::npos || rest[bracket] != '(') continue;
    if (skips_folders) {
      site.refusal = "__has_include_next would escape the key; use __has_include";
      return;
    }
    const auto operand = rest.find_first_not_of(' ', bracket + 1);
    at = add_reference(site, rest, operand);
    if (at != std::string_view::npos) continue;
    if (!is_wrapper || operand == std::string_view::npos || rest[operand] == '<' || rest[operand] == '"') {
      site.refusal = directive.name == "define" ? hiding_macro_refusal : macro_include_refusal;
      return;
    }
    at = operand;
  }
}

}  // namespace

std::optional<IncludeSite> include_site(const Directive& directive) {
  if (is_declaration(directive)) return IncludeSite{.directive = directive};
  if (directive.name == "pragma" && leading_word(directive.rest) == "once")
    return IncludeSite{.directive = directive, .once = true};
  IncludeSite site;
  if (directive.name == "include") {
    site.by_macro = add_reference(site, directive.rest, 0) == std::string_view::npos;
    if (site.by_macro) site.refusal = macro_include_refusal;
  } else if (directive.name == "include_next" || directive.name == "import" || directive.name == "embed") {
    site.refusal = base::format("#{} would escape the key; use #include", directive.name);
  } else if (directive.name == "if" || directive.name == "elif" || directive.name == "define") {
    add_existence_tests(site, directive);
  }
  if (site.references.empty() && site.refusal.empty()) return std::nullopt;
  site.directive = directive;
  return site;
}

}  // namespace oncejit::jit
