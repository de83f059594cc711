#include "jit/deploy/held_bundles.hpp"

namespace oncejit::jit {

void HeldBundles::hold(std::vector<Binary>&& binaries) {
  const std::scoped_lock lock(mutex_);
  for (Binary& binary : binaries) {
    const Digest digest = binary.record.request.digest();
    binaries_.try_emplace(digest, std::move(binary));
  }
}

std::optional<Binary> HeldBundles::find(const Digest& digest) const {
  const std::scoped_lock lock(mutex_);
  const auto found = binaries_.find(digest);
  return found != binaries_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace oncejit::jit
