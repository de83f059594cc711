#include "base/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>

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

std::filesystem::path own_folder() {
  Dl_info symbol{};
  link_map* library = nullptr;
  const NoFork no_fork;
  ::dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, reinterpret_cast<void**>(&library),
            RTLD_DL_LINKMAP);
  // The loader has no name for the program itself. A library's may count from an earlier working folder.
  std::array<char, PATH_MAX> folder{};
  if (library != nullptr && *library->l_name != 0 && ::dlinfo(library, RTLD_DI_ORIGIN, folder.data()) == 0)
    return folder.data();
  std::error_code error;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) fail(Errc::io, "cannot find this program's folder: {}; mount /proc", error.message());
  return program.parent_path();
}

}  // namespace oncejit::base
