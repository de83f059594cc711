#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/tuning.hpp>

namespace oncejit::cache {

struct BundleIndex {
  std::vector<Key> keys;
  std::vector<Tuning> tunings;
};

/// A bundle is its index, then `bundle_item` of each entry in the same order, which is that of their digests.
std::string bundle_index(const BundleIndex& index);
std::string bundle_item(std::string_view entry);

/// Whether a file that starts with `head` is a bundle, or was one before it was cut short.
bool starts_like_a_bundle(std::string_view head);

/// Gives up to `size` bytes from `offset`.
using ReadBytes = std::function<std::string(std::uint64_t offset, std::size_t size)>;

/// Checks a bundle of `size` bytes, and shows `visit` one entry at a time. Throws
/// `Errc::damaged` or `newer_format`, perhaps after it has shown some entries.
BundleIndex read_bundle(std::uint64_t size, const ReadBytes& read,
                        const std::function<void(const Digest&, std::string_view entry)>& visit);

}  // namespace oncejit::cache
