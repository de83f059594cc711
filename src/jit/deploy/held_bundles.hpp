#pragma once

#include <map>
#include <optional>
#include <vector>

#include <oncejit/binary.hpp>

#include "base/fork.hpp"

namespace oncejit::jit {

/// A copy in memory of what has been unpacked into the cache folders. A frozen engine cannot compile its way
/// around a folder that is later damaged or deleted, and it cannot know which of these it will be asked for.
class HeldBundles {
 public:
  void hold(std::vector<Binary>&& binaries);
  [[nodiscard]] std::optional<Binary> find(const Digest& digest) const;

 private:
  mutable base::Mutex mutex_;  // guards `binaries_`
  std::map<Digest, Binary> binaries_;
};

}  // namespace oncejit::jit
