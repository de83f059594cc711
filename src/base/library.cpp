#include "base/library.hpp"

#include <dlfcn.h>
#include <link.h>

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

std::optional<std::filesystem::path> loaded_library(std::string_view stem) {
  struct Search {
    std::string_view stem;
    std::optional<std::filesystem::path> found;
  } search{stem};
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* state) {
    auto& [wanted, found] = *static_cast<Search*>(state);
    const std::filesystem::path file = library->dlpi_name;
    if (file.filename().native().starts_with(wanted)) found = file;
    return found ? 1 : 0;
  };
  const NoFork no_fork;  // the walk holds a lock of the loader's
  ::dl_iterate_phdr(visit, &search);
  return search.found;
}

std::filesystem::path own_file() {
  Dl_info symbol{};
  link_map* object = nullptr;
  const NoFork no_fork;
  ::dladdr1(reinterpret_cast<void*>(&own_file), &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  std::error_code gone;  // the loader has no name for the program itself
  return std::filesystem::canonical(
      object != nullptr && *object->l_name != 0 ? object->l_name : "/proc/self/exe", gone);
}

}  // namespace oncejit::base
