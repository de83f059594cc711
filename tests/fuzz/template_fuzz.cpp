// Any text is a template or an `oncejit::Error`. One that is accepted keeps its line numbers and reaches the
// compiler with no include but of the files that were hashed.
#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "jit/recipe.hpp"

namespace {

void insist(bool condition) {
  if (!condition) std::abort();
}

void check_accepted(const oncejit::jit::Recipe& recipe) {
  using namespace oncejit::jit;
  insist(std::ranges::count(recipe.declarations().text, '\n') == std::ranges::count(recipe.text(), '\n'));
  for (const auto& parameter : recipe.declarations().parameters)
    insist(!parameter.values.empty() && parameter.values.size() <= 64);

  const auto files = recipe.sources().flattened();
  for (const auto& directive : scan(files[0].text)) {
    insist(!is_declaration(directive));
    if (directive.name != "include") continue;
    insist(std::ranges::any_of(
        files, [&](const MemoryFile& file) { return directive.rest.starts_with('"' + file.name + '"'); }));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace oncejit::jit;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  try {
    // Only a header may include by a macro, and a string has no headers of its own.
    HeaderMacros macros;
    const auto directives = scan(clean_text(text, "fuzz"));
    for (const auto& directive : directives) {
      if (directive.name == "define") macros.add(directive.rest);
      if (directive.name != "include") continue;
      for (const auto& name : macros.spellings(directive.rest).value_or(std::vector<std::string>())) {
        insist(name[1] != '/' && name.find("..") == std::string::npos);
      }
    }
    check_accepted(Recipe("fuzz", text, {Origin::Kind::string, "fuzz"}, {}));
  } catch (const oncejit::Error& error) {
    insist(error.code() == oncejit::Errc::invalid_template);
  }
  return 0;
}
