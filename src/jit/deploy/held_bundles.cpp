#include "jit/deploy/held_bundles.hpp"

#include "cache/layout.hpp"

namespace oncejit::jit {

void HeldBundles::read(const Options& options) try {
  const auto root = cache::find_root(options.cache_dir.value_or(""), options.cache_shared == true);
  if (!root) return;
  cache::for_each_entry(*root, cache::Shelf::bundled,
                        [&](const cache::Shard& shard, const std::string& name) {
                          try {
                            const auto file = shard.folder.open(name);
                            if (!file) return;
                            Binary binary = shard.read_binary(*file, name);
                            const Digest digest = binary.record.request.digest();
                            const std::scoped_lock lock(mutex_);
                            binaries_.insert_or_assign(digest, std::move(binary));
                          } catch (const Error&) {
                            return;
                          }
                        });
} catch (const Error&) {
  return;
}

std::optional<Binary> HeldBundles::find(const Digest& digest) const {
  const std::scoped_lock lock(mutex_);
  const auto found = binaries_.find(digest);
  return found != binaries_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace oncejit::jit
