#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include <oncejit/binary.hpp>

namespace oncejit::jit {

struct HiprtcFiles {
  std::filesystem::path hiprtc;
  std::filesystem::path comgr;
  Hash content;  // of these two, the built-in header's library, and LLVM's where comgr links one
};

/// Finds `libhiprtc` or `libamdhip64` without loading it. It looks first beside the HIP runtime that the
/// process has loaded, because all of ROCm's libraries in a process share that one's comgr, and then
/// beside `ONCEJIT_HIPRTC`.
std::optional<std::filesystem::path> find_rocm_library(std::string_view stem);

/// Finds HIPRTC, at `file` or else in the usual places, and the libraries beside it, without loading any.
/// Throws `Errc::unavailable` with what to install.
HiprtcFiles find_hiprtc_files(const std::filesystem::path& file);

}  // namespace oncejit::jit
