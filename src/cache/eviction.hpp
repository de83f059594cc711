#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/folder.hpp"
#include "cache/held_file.hpp"

namespace oncejit::cache {

struct EntryFile : FileFacts {
  std::string name;
};

/// Every compiled entry, the least recently used first. Bundled ones are never evicted and do not count.
std::vector<EntryFile> entries_by_age(const Folder& root);

std::uint64_t size_of(std::span<const EntryFile> files);

/// How many of the first `files` must go for the rest to fit in `size` bytes.
std::size_t excess(std::span<const EntryFile> files, std::uint64_t size);

/// The right to add entries, remove them and write history. It keeps a count of the bytes in use, so that a
/// store seldom looks at the other entries. The count may be too high, which costs a scan, but never too low.
class StoreLock {
 public:
  /// Throws `Errc::io` where the lock is not to be had in three times `patience`.
  StoreLock(Folder root, std::chrono::milliseconds patience);
  ~StoreLock();
  StoreLock(const StoreLock&) = delete;
  StoreLock& operator=(const StoreLock&) = delete;

  /// Counts `size` more bytes. Where they would pass `limit`, first evicts down to 90% of it.
  void reserve(std::uint64_t size, std::uint64_t limit);

  /// Removes the first `count` of `files`, which are all there are, and the litter of killed processes.
  void evict(std::span<const EntryFile> files, std::size_t count);

 private:
  [[nodiscard]] std::optional<std::uint64_t> usage() const;
  void set_usage(std::uint64_t bytes);

  Folder root_;
  HeldFile lock_;
};

}  // namespace oncejit::cache
