#pragma once

#include <map>
#include <optional>

#include <oncejit/options.hpp>

#include "base/fork.hpp"

namespace oncejit::jit {

/// A copy in memory of what has been unpacked into the cache folder. A frozen engine cannot compile its way
/// around a folder that is later damaged or deleted, and it cannot know which of these it will be asked for.
class HeldBundles {
 public:
  /// Whatever cannot be read is left for the request that wants it to report.
  void read(const Options& options);
  [[nodiscard]] std::optional<Binary> find(const Digest& digest) const;

 private:
  mutable base::Mutex mutex_;  // guards `binaries_`
  std::map<Digest, Binary> binaries_;
};

}  // namespace oncejit::jit
