#pragma once

#include <filesystem>

#include <oncejit/binary.hpp>

namespace oncejit::jit {

struct HiprtcFiles {
  std::filesystem::path hiprtc;
  std::filesystem::path comgr;
  Hash content;  // of these two, the built-in header's library, and LLVM's where comgr links one
};

/// Finds HIPRTC, at `file` or else in the usual places, and the libraries beside it, without loading any.
/// Throws `Errc::unavailable` with what to install.
HiprtcFiles find_hiprtc_files(const std::filesystem::path& file);

}  // namespace oncejit::jit
