#pragma once

#include <span>
#include <string_view>

namespace oncejit::jit {

struct EmbeddedFile {
  std::string_view name;  // relative to kernel_sources/
  std::string_view text;
};

/// The files of kernel_sources/, sorted by name. cmake/embed.cmake writes the definition.
std::span<const EmbeddedFile> embedded_files();

inline const EmbeddedFile* find_embedded(std::string_view name) {
  for (const auto& file : embedded_files()) {
    if (file.name == name) return &file;
  }
  return nullptr;
}

}  // namespace oncejit::jit
