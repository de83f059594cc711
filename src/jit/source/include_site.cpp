#include "jit/source/include_site.hpp"

#include "base/text.hpp"

namespace oncejit::jit {

std::optional<IncludeSite> include_site(const Directive& directive) {
  const std::string_view rest = directive.rest;
  IncludeSite site;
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

  if (directive.name == "include") {
    site.by_macro = !add_reference(0);
    if (site.by_macro) site.refusal = macro_include_refusal;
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
        site.refusal = macro_include_refusal;
    }
  }
  if (site.references.empty() && site.refusal.empty()) return std::nullopt;
  site.directive = directive;
  return site;
}

}  // namespace oncejit::jit
