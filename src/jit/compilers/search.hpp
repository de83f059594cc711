#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace oncejit::jit {

struct LibrarySearch {
  std::vector<std::string_view> file_names;   // the most wanted first
  std::vector<const char*> prefix_variables;  // such as CUDA_HOME
  std::vector<std::filesystem::path> prefixes;
};

/// Finds a vendor's library without loading it, so that a cache hit never pays for the load. It looks in
/// `LD_LIBRARY_PATH`, under the prefixes, and in the system's folders. The result is no symbolic link.
std::optional<std::filesystem::path> find_library(const LibrarySearch& search);

}  // namespace oncejit::jit
