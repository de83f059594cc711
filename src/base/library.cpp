#include "base/library.hpp"

#include <dlfcn.h>

#include "base/fork.hpp"
#include "base/text.hpp"

namespace oncejit::base {

Library::Library(const std::filesystem::path& file) : file_(file) {
  const NoFork no_fork;
  handle_ = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr) fail(Errc::unavailable, "{}", static_cast<const char*>(::dlerror()));
}

void* Library::symbol(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) fail(Errc::unavailable, "{} is too old: it lacks {}", file_.native(), name);
  return address;
}

}  // namespace oncejit::base
