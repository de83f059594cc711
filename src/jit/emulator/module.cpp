#include "jit/emulator/module.hpp"

#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdint>

#include "base/files.hpp"
#include "base/fork.hpp"
#include "base/text.hpp"

namespace oncejit::jit::emulator {
namespace {

base::Library load_from_memory(std::string_view code) try {
  const base::File file(::memfd_create("oncejit-module", MFD_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.descriptor(), &status) != 0) base::fail(Errc::io, "{}", base::system_message());
  file.write(code);
  // A debugger opens the same path, and for it `self` would be the debugger.
  std::error_code reported_by_the_loader;
  std::string path = std::filesystem::canonical("/proc/self", reported_by_the_loader) / "fd/";
  // The loader takes a path that it has seen for the library that it loaded then, and descriptors are reused.
  // So the path also spells the file's inode number, in steps that lead nowhere.
  for (auto bits = status.st_ino; bits != 0; bits /= 2) path += bits % 2 == 0 ? "/" : "./";
  return base::Library(path + std::to_string(file.descriptor()));
} catch (const Error& error) {
  base::fail(Errc::device, "the emulator cannot load a module: {}", error.what());
}

/// The calling thread's copy of a library's thread-local storage.
struct ThreadStorage {
  std::uintptr_t address_inside;
  std::size_t offset = 0;
  std::size_t size = 0;
};

int match_thread_storage(dl_phdr_info* library, std::size_t /*size*/, void* data) {
  auto& storage = *static_cast<ThreadStorage*>(data);
  const std::size_t offset =
      storage.address_inside - reinterpret_cast<std::uintptr_t>(library->dlpi_tls_data);
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    if (segment.p_type != PT_TLS || offset >= segment.p_memsz) continue;
    storage.offset = offset;
    storage.size = segment.p_memsz;
    return 1;
  }
  return 0;
}

}  // namespace

Module::Module(std::string_view code)
    : library_(load_from_memory(code)),
      machine_(*static_cast<Machine**>(library_.symbol("oncejit_machine_v1"))) {
  const base::NoFork no_fork;  // the loader holds a lock meanwhile
  ThreadStorage storage{.address_inside = reinterpret_cast<std::uintptr_t>(machine_->static_shared())};
  ::dl_iterate_phdr(match_thread_storage, &storage);
  anchor_offset_ = storage.offset;
  static_shared_bytes_ = storage.size;
}

Entry Module::entry(const std::string& symbol) const {
  return reinterpret_cast<Entry>(library_.symbol(symbol.c_str()));
}

std::span<std::byte> Module::static_shared() const {
  return {static_cast<std::byte*>(machine_->static_shared()) - anchor_offset_, static_shared_bytes_};
}

}  // namespace oncejit::jit::emulator
