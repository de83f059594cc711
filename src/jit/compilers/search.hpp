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

/// `NVRTC 13.0.88 (build 1a2b3c4d)`. The libraries' version calls do not tell releases apart, but their
/// files' names do, as in libhiprtc.so.6.3.42134.
std::string describe_library(std::string_view product, const std::filesystem::path& file,
                             std::string_view build);

}  // namespace oncejit::jit
