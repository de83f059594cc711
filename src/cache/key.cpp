// What a key covers. Stored entries and bundles are found by these hashes, so their recipe is part of the
// stored format.
#include <oncejit/binary.hpp>

#include "cache/hasher.hpp"

namespace oncejit {

Digest Request::digest() const {
  cache::Hasher hasher;
  hasher.add("oncejit digest 1").add(sources).add(parameters.size());
  for (const auto& [name, value] : parameters) hasher.add(name).add(value);
  hasher.add(options.size());
  for (const auto& option : options) hasher.add(option);
  return {hasher.add(target).finish()};
}

Key Request::key() const {
  return {cache::Hasher().add("oncejit key 1").add(digest()).add(toolchain).finish()};
}

}  // namespace oncejit
