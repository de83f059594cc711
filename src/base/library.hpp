#pragma once

#include <filesystem>

namespace oncejit::base {

/// A shared library opened at run time. It is never closed: threads and exit handlers may still run its code.
class Library {
 public:
  /// Throws `Errc::unavailable` with the loader's message.
  explicit Library(const std::filesystem::path& file);

  /// Throws `Errc::unavailable` where the library lacks the symbol.
  [[nodiscard]] void* symbol(const char* name) const;

 private:
  std::filesystem::path file_;
  void* handle_;
};

}  // namespace oncejit::base

#define ONCEJIT_QUOTE(name) #name

/// Declares a member that holds a vendor's function, typed by the vendor's header and found in the member
/// `library`. Where the header renames the function by a macro (`cuMemAlloc_v2`), that version is looked up.
#define ONCEJIT_IMPORT(function)   \
  decltype(&::function) function = \
      reinterpret_cast<decltype(&::function)>(library.symbol(ONCEJIT_QUOTE(function)))
