#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace oncejit::jit {

/// The GNU build id of an ELF file, in hexadecimal, read without loading the file.
std::optional<std::string> build_id(const std::filesystem::path& file);

/// The initial bytes of a data symbol in a 64-bit ELF image.
std::optional<std::string_view> symbol_bytes(std::string_view image, std::string_view name);

/// The code of every function in such an image, by name, those that it does not export too.
std::map<std::string_view, std::string_view> functions_in(std::string_view image);

}  // namespace oncejit::jit
