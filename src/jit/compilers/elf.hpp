#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace oncejit::jit {

/// The GNU build id of an ELF file, in hexadecimal, read without loading the file.
std::optional<std::string> build_id(const std::filesystem::path& file);

/// The initial bytes of a data symbol in a 64-bit ELF image.
std::optional<std::string_view> symbol_bytes(std::string_view image, std::string_view name);

}  // namespace oncejit::jit
