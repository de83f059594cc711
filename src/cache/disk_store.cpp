#include "cache/disk_store.hpp"

#include <sys/stat.h>

#include <limits>
#include <thread>

#include "base/background.hpp"
#include "base/text.hpp"
#include "cache/encoding.hpp"
#include "cache/entry_format.hpp"
#include "cache/eviction.hpp"
#include "cache/explain.hpp"
#include "cache/history.hpp"
#include "cache/stored_counters.hpp"
#include "cache/tunings.hpp"

namespace oncejit::cache {
namespace {

bool written_by_later_release(const Shard& shard, const std::string& name) try {
  if (const auto file = shard.folder.open(name)) std::ignore = shard.read_binary(*file, name);
  return false;
} catch (const Error& error) {
  return error.code() == newer_format;
}

}  // namespace

void install_bundled(const Folder& root, std::string_view entry, std::chrono::milliseconds patience) {
  Record record = decode_record(entry);
  const auto name = record.request.digest().hex();
  draft_of(root, entry).publish(Shard::make(root, Shelf::bundled, name).folder, name);
  record.compiler = any_compiler;
  const StoreLock lock(root, patience);
  add_to_history(root, record);
}

DiskStore::DiskStore(StoreOptions options) : options_(std::move(options)) {
  if (options_.max_size == 0) options_.max_size = std::numeric_limits<std::uint64_t>::max();
}

Found DiskStore::find(const Key& key) { return read(Shelf::entries, key, true); }
Found DiskStore::find_bundled(const Digest& digest) { return read(Shelf::bundled, digest, true); }
std::optional<Binary> DiskStore::peek(const Key& key) { return read(Shelf::entries, key, false).binary; }

KeyLock DiskStore::lock(const Key& key) {
  const auto asked = HeldFile::Clock::now();
  KeyLock held;
  // What keeps a lock from being made keeps the entry from being stored, and `put` warns of that.
  write([&](const Folder& root) {
    held = HeldFile::lock(work_folder(root), key.hex(), options_.lock_timeout, asked,
                          base::Background::job_is_cancelled);
  });
  return held;
}

void DiskStore::put(const Binary& binary) {
  if (options_.dir.empty()) return;
  std::string bytes;
  try {
    bytes = encode_entry(binary);
    if (bytes.size() > options_.max_size) {
      base::fail(Errc::invalid_argument,
                 "it has {} bytes, and the whole cache may hold {}; raise ONCEJIT_CACHE_MAX_SIZE",
                 bytes.size(), options_.max_size);
    }
  } catch (const std::exception& error) {
    return warn(base::format("{} is not kept in the disk cache: {}", binary.record.name, error.what()));
  }

  const auto name = binary.record.request.key().hex();
  keep([&](const Folder& root) {
    // A killed process leaves litter, and the process that follows it clears that away.
    if (!swept_.exchange(true)) HeldFile::sweep(work_folder(root));
    const Shard shard = Shard::make(root, Shelf::entries, name);
    if (written_by_later_release(shard, name)) return;
    HeldFile draft = draft_of(root, bytes);
    StoreLock store_lock(root, options_.lock_timeout);
    store_lock.reserve(bytes.size(), options_.max_size);
    draft.publish(shard.folder, name);
    add_to_history(root, binary.record);
  });
}

void DiskStore::put_bundled(const Binary& binary) {
  keep([&](const Folder& root) { install_bundled(root, encode_entry(binary), options_.lock_timeout); });
}

void DiskStore::keep(const std::function<void(const Folder&)>& change) {
  if (const auto failure = write(change)) {
    warn(base::format(
        "compiled kernels are not kept for the next run (ONCEJIT_CACHE_DIR picks another folder): {}",
        *failure));
  }
}

std::vector<Record> DiskStore::recent(std::string_view name) {
  std::vector<Record> records;
  search([&](const Folder& root, bool /*writable*/) {
    const auto older = read_history(root, name);
    records.insert(records.begin(), older.begin(), older.end());
    return false;
  });
  return records;
}

// A failure draws no warning, because a read-only folder that serves every request is in good order.
void DiskStore::add_counters(const CountersByTemplate& increase) {
  if (total(increase) != Counters()) write([&](const Folder& root) { add_stored_counters(root, increase); });
}

void DiskStore::search(const std::function<bool(const Folder&, bool)>& visit) {
  const auto ends_search = [&](const std::filesystem::path& dir, bool writable) {
    std::string failure;
    try {
      const auto root = find_root(dir, options_.shared);
      return root && visit(*root, writable);
    } catch (const Error& error) {
      if (error.code() == newer_format) return false;
      failure = error.what();
    } catch (const std::bad_alloc&) {
      failure = "an entry does not fit in memory";
    }
    warn(base::format("{} is passed over: {}", writable ? "the disk cache" : "a read-only cache", failure));
    return false;
  };
  if (ends_search(options_.dir, true)) return;
  for (const auto& dir : options_.read_only_dirs) {
    if (ends_search(dir, false)) return;
  }
}

Found DiskStore::read(Shelf shelf, const Hash& hash, bool mark_used) {
  const auto name = hash.hex();
  Found found;
  search([&](const Folder& root, bool writable) {
    try {
      const auto shard = Shard::find(root, shelf, name);
      const auto file = shard ? shard->folder.open(name) : std::nullopt;
      if (!file) return false;
      found.binary = shard->read_binary(*file, name);
      if (mark_used && writable) ::futimens(file->file.descriptor(), nullptr);
      return true;
    } catch (const Error& error) {
      if (error.code() != Errc::damaged) throw;
      found.damage = writable ? error.what() : base::format("in {}, {}", root.path(""), error.what());
      return false;
    }
  });
  return found;
}

std::vector<Binary> DiskStore::bundled() {
  std::vector<Binary> binaries;
  search([&](const Folder& root, bool /*writable*/) {
    for_each_entry(root, Shelf::bundled, [&](const Shard& shard, const std::string& name) {
      try {
        if (const auto file = shard.folder.open(name)) binaries.push_back(shard.read_binary(*file, name));
      } catch (const Error&) {
        return;  // it is left for the request that wants it to report
      }
    });
    return false;
  });
  return binaries;
}

std::vector<Tuning> DiskStore::tunings(const Hash& sheet) {
  std::vector<Tuning> latest;
  search([&](const Folder& root, bool /*writable*/) {
    const auto sheets = find_sheets(root);
    try {
      if (sheets) merge_tunings(latest, read_sheet(*sheets, sheet));
    } catch (const Error& error) {
      fail_to_use(sheets->path(sheet.hex()), error);
    }
    return false;
  });
  return latest;
}

std::vector<Tuning> DiskStore::tunings() {
  std::vector<Tuning> latest;
  search([&](const Folder& root, bool /*writable*/) {
    merge_tunings(latest, read_all_tunings(root));
    return false;
  });
  return latest;
}

void DiskStore::put(const std::vector<Tuning>& results) {
  if (const auto failure =
          write([&](const Folder& root) { add_tunings(root, results, options_.lock_timeout); }))
    warn("the results of tuning are not kept for the next run: " + *failure);
}

std::optional<std::string> DiskStore::write(const std::function<void(const Folder&)>& change) const {
  if (options_.dir.empty()) return std::nullopt;
  // The folder can be deleted between any two steps, and what another user has just made is closed to this
  // one for a moment.
  for (int attempt = 1;; ++attempt) {
    try {
      change(make_root(options_.dir, options_.shared));
      return std::nullopt;
    } catch (const std::exception& error) {
      if (attempt == 3) return error.what();
    }
    if (options_.shared) std::this_thread::sleep_for(std::chrono::milliseconds(5 * attempt));
  }
}

void DiskStore::warn(const std::string& message) {
  if (options_.warn && !warned_.exchange(true)) options_.warn(message);
}

}  // namespace oncejit::cache
