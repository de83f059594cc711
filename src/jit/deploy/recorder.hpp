#pragma once

#include <atomic>
#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <oncejit/manifest.hpp>

#include "base/fork.hpp"
#include "observe/reporter.hpp"

namespace oncejit::jit {

/// What an engine's program has used. With a file, each use is in it before the kernel first runs, so a
/// process that is killed loses nothing.
class Recorder {
 public:
  using Use = std::pair<const Specialization*, Target>;

  /// `file` may be empty.
  Recorder(std::filesystem::path file, const observe::Reporter& reporter)
      : file_(std::move(file)), reporter_(reporter) {}

  void note(const Specialization& specialization, const Target& target);
  [[nodiscard]] Manifest manifest() const;
  /// Adds to the file what is not in it yet. A failure is one warning, and the next call tries again.
  void save();

 private:
  std::filesystem::path file_;
  const observe::Reporter& reporter_;
  std::atomic<bool> warned_{false};

  mutable base::Mutex mutex_;  // guards all below, and is not held while the file is written
  std::set<std::pair<const Specialization*, std::string>> seen_;
  std::vector<Use> uses_;
  std::size_t saved_ = 0;  // the first so many of `uses_`
};

}  // namespace oncejit::jit
