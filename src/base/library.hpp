#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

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

/// The first library in this process whose file's name starts with `stem`.
std::optional<std::filesystem::path> loaded_library(std::string_view stem);

/// The folder of oncejit's library, or of the program that its code is linked into. Throws `Errc::io`.
std::filesystem::path own_folder();

}  // namespace oncejit::base

#define ONCEJIT_QUOTE(name) #name

/// Declares a member that holds a vendor's function, typed by the vendor's header and found in the member
/// `library`. Where the header renames the function by a macro (`cuMemAlloc_v2`), that version is looked up.
#define ONCEJIT_IMPORT(function)   \
  decltype(&::function) function = \
      reinterpret_cast<decltype(&::function)>(library.symbol(ONCEJIT_QUOTE(function)))

/// The same for a vendor whose headers a build may lack, so the type is spelt out. tests/fake_hip proves
/// each one against the header.
#define ONCEJIT_IMPORT_AS(Result, function, ...) \
  Result (*function)(__VA_ARGS__) = reinterpret_cast<Result (*)(__VA_ARGS__)>(library.symbol(#function))
