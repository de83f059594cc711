// The members of Cache that change the folder.
#include <algorithm>

#include <oncejit/cache.hpp>

#include "cache/encoding.hpp"
#include "cache/eviction.hpp"
#include "cache/hasher.hpp"
#include "cache/history.hpp"
#include "cache/layout.hpp"
#include "cache/stored_counters.hpp"
#include "cache/tunings.hpp"

namespace oncejit {

void Cache::zero_counters() const {
  if (const auto root = cache::find_root(dir_, shared_)) cache::zero_stored_counters(*root);
}

void Cache::check_writable() const {
  if (dir_.empty()) throw Error(Errc::io, "the disk cache is off; set ONCEJIT_CACHE_DIR to a folder");
  std::ignore = cache::draft_of(cache::make_root(dir_, shared_), "scratch");
}

Verification Cache::verify(bool remove_damaged) const {
  const auto root = cache::find_root(dir_, shared_);
  if (!root) return {};
  Verification result;
  const auto check_file = [&](const cache::Folder& folder, const std::string& name, const auto& read) {
    try {
      read();
    } catch (const Error& error) {
      if (error.code() == cache::newer_format) {
        ++result.newer;
        return;
      }
      result.damaged.push_back({folder.path(name), error.what()});
      if (remove_damaged) folder.remove(name);
    }
  };
  const auto check = [&](const cache::Shard& shard, const std::string& name) {
    check_file(shard.folder, name, [&] {
      if (const auto file = shard.folder.open(name)) {
        std::ignore = shard.read_binary(*file, name);
        ++result.sound;
      }
    });
  };
  if (const auto sheets = cache::find_sheets(*root)) {
    for (const auto& name : cache::hex_names(*sheets, 2 * sizeof(Hash)))
      check_file(*sheets, name, [&] { cache::read_sheet(*sheets, cache::hash_from_hex(name)); });
  }
  cache::for_each_entry(*root, cache::Shelf::entries, check);
  cache::for_each_entry(*root, cache::Shelf::bundled, check);
  std::ranges::sort(result.damaged, {}, &Verification::Damage::file);
  return result;
}

Pruned Cache::prune(const PruneOptions& options) const {
  const auto root = cache::find_root(dir_, shared_);
  if (!root) return {};
  std::optional<cache::StoreLock> lock;
  if (!options.dry_run) lock.emplace(*root, lock_timeout_);

  const auto files = cache::entries_by_age(*root);
  std::size_t count = 0;
  if (options.max_size || max_size_ != 0) count = cache::excess(files, options.max_size.value_or(max_size_));
  const auto now = std::chrono::system_clock::now();
  // In floating point, because a long span overflows as a count of nanoseconds.
  while (options.unused_for && count < files.size() &&
         std::chrono::duration<double>(now - files[count].modified) >= *options.unused_for)
    ++count;
  if (lock) lock->evict(files, count);

  const auto removed = std::span(files).first(count);
  Pruned pruned{.bytes = size_of(removed),
                .kept = {files.size() - count, size_of(std::span(files).subspan(count))}};
  for (const auto& file : removed) pruned.keys.push_back({cache::hash_from_hex(file.name)});
  return pruned;
}

CacheSize Cache::clear() const {
  const auto root = cache::find_root(dir_, shared_);
  if (!root) return {};
  cache::StoreLock lock(*root, lock_timeout_);
  CacheSize removed;
  const auto remove = [&](const cache::Shard& shard, const std::string& name) {
    const auto facts = shard.folder.facts(name);
    if (facts && shard.folder.remove(name)) removed = {removed.entries + 1, removed.bytes + facts->size};
  };
  cache::for_each_entry(*root, cache::Shelf::entries, remove);
  cache::for_each_entry(*root, cache::Shelf::bundled, remove);
  cache::clear_history(*root);
  if (const auto sheets = cache::find_sheets(*root)) {
    for (const auto& name : cache::hex_names(*sheets, 2 * sizeof(Hash))) sheets->remove(name);
  }
  lock.evict({}, 0);
  return removed;
}

}  // namespace oncejit
