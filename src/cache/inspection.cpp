// The members of Cache that only look.
#include <algorithm>
#include <atomic>
#include <future>
#include <map>

#include <oncejit/cache.hpp>

#include "base/background.hpp"
#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "cache/layout.hpp"
#include "cache/stored_counters.hpp"
#include "cache/tunings.hpp"

namespace oncejit {
namespace {

std::optional<CacheEntry> describe_entry(const cache::Shard& shard, const std::string& name) try {
  const auto file = shard.folder.open(name);
  if (!file) return std::nullopt;
  Record record = shard.read_record(*file, name);
  const bool bundled = shard.shelf == cache::Shelf::bundled;
  const Key key = bundled ? record.request.key() : Key{cache::hash_from_hex(name)};
  return CacheEntry{key, std::move(record), file->size, file->modified, bundled};
} catch (const Error&) {
  return std::nullopt;
}

/// In the order of the files' names. The time goes into system calls, which several threads make side by
/// side.
std::vector<CacheEntry> list_shelf(const cache::Folder& root, cache::Shelf shelf) {
  auto prefixes = cache::Shard::all(root, shelf);
  std::ranges::sort(prefixes);
  std::vector<std::vector<CacheEntry>> by_shard(prefixes.size());
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    for (auto index = next++; index < prefixes.size(); index = next++) {
      const auto shard = cache::Shard::find(root, shelf, prefixes[index]);
      if (!shard) continue;
      auto names = shard->names();
      std::ranges::sort(names);
      by_shard[index].reserve(names.size());
      for (const auto& name : names) {
        if (auto entry = describe_entry(*shard, name)) by_shard[index].push_back(std::move(*entry));
      }
    }
  };
  std::vector<std::future<void>> others;
  const auto threads = std::min<std::size_t>(base::usable_cores(), prefixes.size() / 32);
  while (others.size() + 1 < threads) others.push_back(std::async(work));
  work();
  for (auto& other : others) other.get();

  std::size_t count = 0;
  for (const auto& part : by_shard) count += part.size();
  std::vector<CacheEntry> entries;
  entries.reserve(count);
  for (auto& part : by_shard) std::ranges::move(part, std::back_inserter(entries));
  return entries;
}

std::optional<Binary> read_entry_named(const cache::Folder& root, cache::Shelf shelf,
                                       const std::string& name) {
  const auto shard = cache::Shard::find(root, shelf, name);
  if (!shard) return std::nullopt;
  try {
    const auto file = shard->folder.open(name);
    return file ? std::optional(shard->read_binary(*file, name)) : std::nullopt;
  } catch (const Error& error) {
    cache::fail_to_use(shard->folder.path(name), error);
  }
}

CacheSize size_of_shelf(const cache::Folder& root, cache::Shelf shelf) {
  CacheSize size;
  cache::for_each_entry(root, shelf, [&](const cache::Shard& shard, const std::string& name) {
    if (const auto facts = shard.folder.facts(name)) size = {size.entries + 1, size.bytes + facts->size};
  });
  return size;
}

[[noreturn]] void fail_unknown_key(std::string_view key, const std::filesystem::path& dir) {
  base::fail(Errc::invalid_argument, "no entry in '{}' has the key {}; `oncejit list` shows the keys",
             dir.native(), key);
}

}  // namespace

Cache::Cache(const Options& options) {
  const Options resolved = options.resolved();
  dir_ = resolved.cache_dir.value_or("");
  read_only_dirs_ = *resolved.read_only_caches;
  max_size_ = resolved.cache_max_size.value_or(0);
  shared_ = resolved.cache_shared.value_or(false);
  tuned_ = resolved.tuned.value_or(true);
  lock_timeout_ = resolved.lock_timeout;
}

std::vector<CacheEntry> Cache::list() const {
  const auto root = cache::find_root(dir_, shared_);
  if (!root) return {};
  auto entries = list_shelf(*root, cache::Shelf::entries);
  auto bundled = list_shelf(*root, cache::Shelf::bundled);
  if (bundled.empty()) return entries;
  std::ranges::move(bundled, std::back_inserter(entries));
  std::sort(entries.begin(), entries.end(), [](const CacheEntry& left, const CacheEntry& right) {
    return std::tie(left.key.bytes, left.bundled) < std::tie(right.key.bytes, right.bundled);
  });
  return entries;
}

Key Cache::resolve(std::string_view prefix) const {
  const auto digits = base::lower_case(base::trim(prefix));
  if (digits.size() > 2 * sizeof(Key) || digits.find_first_not_of("0123456789abcdef") != std::string::npos)
    base::fail(Errc::invalid_argument,
               "'{0}' is not a key, which has up to 64 of the digits 0-9 and a-f; for a template's keys, run "
               "`oncejit list --template {0}`",
               prefix);
  if (digits.size() < 4)
    base::fail(Errc::invalid_argument,
               "the key '{0}' is too short; give at least 4 digits, or for a template's keys, run "
               "`oncejit list --template {0}`",
               prefix);

  std::map<std::string, std::optional<CacheEntry>> matches;
  if (const auto root = cache::find_root(dir_, shared_)) {
    if (const auto shard = cache::Shard::find(*root, cache::Shelf::entries, digits)) {
      for (const auto& name : shard->names()) {
        if (name.starts_with(digits)) matches[name] = describe_entry(*shard, name);
      }
    }
    for (auto& entry : list_shelf(*root, cache::Shelf::bundled)) {
      if (const auto name = entry.key.hex(); name.starts_with(digits)) matches[name] = std::move(entry);
    }
  }
  if (matches.empty()) fail_unknown_key(digits, dir_);
  if (matches.size() == 1) return {cache::hash_from_hex(matches.begin()->first)};

  std::string choices;
  for (const auto& [name, entry] : matches) {
    choices += "\n  " + name.substr(0, std::max<std::size_t>(12, digits.size() + 4));
    if (!entry) continue;
    const Request& request = entry->record.request;
    choices += base::format("  {} {} {}", entry->record.name, request.target, to_string(request.parameters));
  }
  base::fail(Errc::invalid_argument, "the key {} is ambiguous; give more digits of one of these:{}", digits,
             choices);
}

Binary Cache::read(const Key& key) const {
  if (const auto root = cache::find_root(dir_, shared_)) {
    if (auto binary = read_entry_named(*root, cache::Shelf::entries, key.hex())) return std::move(*binary);
    for (const auto& entry : list_shelf(*root, cache::Shelf::bundled)) {
      if (entry.key != key) continue;
      if (auto binary = read_entry_named(*root, cache::Shelf::bundled, entry.record.request.digest().hex()))
        return std::move(*binary);
    }
  }
  fail_unknown_key(key.hex(), dir_);
}

std::vector<Tuning> Cache::tunings() const {
  std::vector<Tuning> all;
  for (const auto& root : cache::find_roots(dir_, read_only_dirs_, shared_))
    cache::merge_tunings(all, cache::read_all_tunings(root));
  std::sort(all.begin(), all.end(), [](const Tuning& left, const Tuning& right) {
    return std::tie(left.name, left.settings, left.device, left.target, left.options, left.sources.bytes) <
           std::tie(right.name, right.settings, right.device, right.target, right.options,
                    right.sources.bytes);
  });
  return all;
}

CacheStats Cache::stats() const {
  const auto root = cache::find_root(dir_, shared_);
  if (!root) return {.max_size = max_size_};
  return {size_of_shelf(*root, cache::Shelf::entries), size_of_shelf(*root, cache::Shelf::bundled), max_size_,
          cache::read_stored_counters(*root)};
}

}  // namespace oncejit
