// Cache::pack and Cache::unpack.
#include <fcntl.h>

#include <algorithm>
#include <set>

#include <oncejit/cache.hpp>

#include "base/text.hpp"
#include "cache/bundle_format.hpp"
#include "cache/disk_store.hpp"
#include "cache/encoding.hpp"
#include "cache/entry_format.hpp"
#include "cache/hasher.hpp"
#include "cache/layout.hpp"
#include "cache/tunings.hpp"

namespace oncejit {
namespace {

struct PackCandidate {
  Digest digest;
  Key key;
  std::chrono::sys_seconds created;
  cache::Shelf shelf;
  const cache::Folder* root;

  /// Of those with one digest, the newest comes first.
  bool operator<(const PackCandidate& other) const {
    return std::tie(digest.bytes, other.created, key.bytes, shelf) <
           std::tie(other.digest.bytes, created, other.key.bytes, other.shelf);
  }
};

std::vector<PackCandidate> pack_candidates(std::span<const cache::Folder> roots, std::span<const Key> keys) {
  const std::set<Key> wanted(keys.begin(), keys.end());
  std::set<Key> missing = wanted;
  std::vector<PackCandidate> candidates;
  const auto consider = [&](const cache::Folder& root, const cache::Shard& shard, const std::string& name) {
    const bool named_by_key = shard.shelf == cache::Shelf::entries;
    if (!keys.empty() && named_by_key && !wanted.contains(Key{cache::hash_from_hex(name)})) return;
    try {
      const auto file = shard.folder.open(name);
      if (!file) return;
      const Record record = shard.read_record(*file, name);
      const Key key = record.request.key();
      if (!keys.empty() && !wanted.contains(key)) return;
      candidates.push_back({record.request.digest(), key, record.created, shard.shelf, &root});
      missing.erase(key);
    } catch (const Error& error) {
      // An unreadable bundled entry has no key. If it was among the wanted ones, that one is missing below.
      if (keys.empty() || named_by_key) cache::fail_to_use(shard.folder.path(name), error);
    }
  };
  for (const auto& root : roots) {
    cache::for_each_entry(root, cache::Shelf::entries, std::bind_front(consider, std::cref(root)));
    cache::for_each_entry(root, cache::Shelf::bundled, std::bind_front(consider, std::cref(root)));
  }
  if (!missing.empty())
    base::fail(Errc::invalid_argument, "cannot pack {}: the cache has no such entry", missing.begin()->hex());
  std::sort(candidates.begin(), candidates.end());
  return candidates;
}

/// Leaves in `tunings` those of the candidates, and adds their winners: a frozen engine could not compile
/// one.
void add_winners(std::vector<PackCandidate>& candidates, std::vector<Tuning>& tunings,
                 std::span<const cache::Folder> roots) {
  const auto has = [&](const Digest& digest) {
    return std::ranges::find(candidates, digest, &PackCandidate::digest) != candidates.end();
  };
  std::erase_if(tunings, [&](const Tuning& tuning) {
    return !has(cache::digest_of(tuning, tuning.settings)) &&
           !has(cache::digest_of(tuning, tuning.winning_settings()));
  });
  std::vector<PackCandidate> everything;
  for (const Tuning& tuning : tunings) {
    const Digest winner = cache::digest_of(tuning, tuning.winning_settings());
    if (has(winner)) continue;
    if (everything.empty()) everything = pack_candidates(roots, {});
    const auto found = std::ranges::find(everything, winner, &PackCandidate::digest);
    if (found == everything.end()) {
      base::fail(
          Errc::invalid_argument,
          "cannot pack {0}<{1}>, which won the tuning on {2}: the cache has no such entry; run `oncejit "
          "warm` for {3} first, or set ONCEJIT_TUNED=0",
          tuning.name, to_string(tuning.winning_settings()), tuning.device, tuning.target);
    }
    candidates.push_back(*found);
  }
  std::sort(candidates.begin(), candidates.end());
}

std::string checked_entry_bytes(const PackCandidate& candidate) {
  const auto name = candidate.shelf == cache::Shelf::entries ? candidate.key.hex() : candidate.digest.hex();
  if (const auto shard = cache::Shard::find(*candidate.root, candidate.shelf, name)) {
    try {
      if (const auto file = shard->folder.open(name)) {
        auto bytes = file->read_all(cache::max_entry_size);
        if (cache::decode_entry(bytes).record.request.key() == candidate.key) return bytes;
      }
    } catch (const Error& error) {
      cache::fail_to_use(shard->folder.path(name), error);
    }
  }
  base::fail(Errc::io, "entry {} left the cache while it was being packed; pack again", candidate.key.hex());
}

/// The file that a bundle replaces. A link to it stays a link, and a device stays a device.
std::filesystem::path bundle_destination(const std::filesystem::path& bundle) {
  std::error_code error;
  auto path = std::filesystem::absolute(bundle, error);
  if (!error) path = std::filesystem::weakly_canonical(path, error);
  if (error) base::fail(Errc::io, "cannot write {}: {}", bundle.native(), error.message());
  const auto status = std::filesystem::status(path, error);
  if (!path.has_filename() || (exists(status) && !is_regular_file(status)))
    base::fail(Errc::io, "cannot write {}: it is not a regular file", bundle.native());
  // `pack kernels.json` is an easy slip after `warm kernels.json`.
  if (exists(status)) {
    const auto old = base::File::open(path, O_RDONLY);
    if (!old || !cache::starts_like_a_bundle(old.read(0, cache::frame_head_size)))
      base::fail(Errc::io, "cannot write {}: it exists and is no bundle; name another file, or remove it",
                 bundle.native());
  }
  return path;
}

}  // namespace

Packed Cache::pack(const std::filesystem::path& bundle, std::span<const Key> keys) const {
  const auto roots = cache::find_roots(dir_, read_only_dirs_, shared_);
  auto candidates = pack_candidates(roots, keys);
  if (candidates.empty())
    base::fail(Errc::invalid_argument,
               "there is nothing to pack in '{}'; run the program or `oncejit warm` first", dir_.native());

  auto results = tuned_ ? tunings() : std::vector<Tuning>();
  add_winners(candidates, results, roots);
  Packed packed{.tunings = results.size()};
  std::vector<PackCandidate> chosen;
  for (const auto& candidate : candidates) {
    if (chosen.empty() || chosen.back().digest != candidate.digest) {
      chosen.push_back(candidate);
      packed.keys.push_back(candidate.key);
    } else if (chosen.back().key != candidate.key) {
      packed.superseded.push_back(candidate.key);
    }
  }

  const auto destination = bundle_destination(bundle);
  const auto folder = cache::Folder::find_top(destination.parent_path(), cache::Folder::Access::plain);
  if (!folder) base::fail(Errc::io, "cannot write {}: its folder does not exist", bundle.native());
  auto draft = cache::HeldFile::draft(*folder);
  const auto write = [&](const std::string& bytes) {
    draft.write(bytes);
    packed.bytes += bytes.size();
  };
  write(cache::bundle_index({packed.keys, results}));
  for (const auto& candidate : chosen) write(cache::bundle_item(checked_entry_bytes(candidate)));
  draft.sync();
  draft.publish(*folder, destination.filename());
  return packed;
}

Packed Cache::unpack(const std::filesystem::path& bundle) const try {
  if (dir_.empty()) base::fail(Errc::invalid_argument, "the disk cache is turned off; set ONCEJIT_CACHE_DIR");
  const auto file = base::File::open(bundle, O_RDONLY);
  struct stat status{};
  if (!file || ::fstat(file.descriptor(), &status) != 0) base::fail(Errc::io, "{}", base::system_message());
  if (!S_ISREG(status.st_mode)) base::fail(Errc::io, "it is not a regular file");
  const auto size = static_cast<std::uint64_t>(status.st_size);
  const auto read = [&](std::uint64_t offset, std::size_t count) { return file.read(offset, count); };

  try {
    cache::read_bundle(size, read, [](const Digest&, std::string_view) {});
  } catch (const Error& error) {
    if (error.code() != Errc::damaged) throw;
    base::fail(Errc::damaged, "it is not a whole bundle ({}); copy or pack it again", error.what());
  }

  const auto root = cache::make_root(dir_, shared_);
  const auto install = [&](const Digest&, std::string_view entry) {
    cache::install_bundled(root, entry, lock_timeout_);
  };
  const cache::BundleIndex index = cache::read_bundle(size, read, install);
  cache::add_tunings(root, index.tunings, lock_timeout_);  // last, so that no engine finds a winner missing
  return {.keys = index.keys, .bytes = size, .tunings = index.tunings.size()};
} catch (const Error& error) {
  base::fail(error.code(), "cannot unpack {}: {}", bundle.native(), error.what());
}

}  // namespace oncejit
