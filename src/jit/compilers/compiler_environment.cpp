#include "jit/compilers/compiler_environment.hpp"

#include "base/environment.hpp"
#include "base/text.hpp"

namespace oncejit::jit {

CompilerEnvironment::CompilerEnvironment(std::vector<const char*> names) : names_(std::move(names)) {
  for (const char* name : names_) {
    if (const auto value = base::environment(name)) text_ += base::format(" {}='{}'", name, *value);
  }
}

void CompilerEnvironment::check_unchanged(std::string_view compiler) const {
  if (const CompilerEnvironment now(names_); now.text_ != text_) {
    base::fail(Errc::unavailable,
               "{}'s environment changed from [{} ] to [{} ], so its code would not match the key; "
               "set these variables before the program starts",
               compiler, text_, now.text_);
  }
}

}  // namespace oncejit::jit
