#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/binary.hpp>
#include <oncejit/observe.hpp>
#include <oncejit/tuning.hpp>

#include "cache/held_file.hpp"
#include "cache/layout.hpp"

namespace oncejit::cache {

struct StoreOptions {
  std::filesystem::path dir;   // empty: nothing is stored and nothing is found
  std::uint64_t max_size = 0;  // of the compiled entries together; 0 is no limit
  bool shared = false;
  std::chrono::milliseconds lock_timeout{};
  std::function<void(const std::string&)> warn;       // called at most once, and never inside a NoFork
  std::vector<std::filesystem::path> read_only_dirs;  // searched after `dir`
};

struct Found {
  std::optional<Binary> binary;
  std::string damage;  // what is wrong with the entry, where there is one that cannot be used
};

/// The right to compile one key, among all processes that use the folder. It is false where the folder gave
/// no lock; the caller compiles all the same.
using KeyLock = HeldFile;

/// Stores an entry where it is found by its digest and never evicted. Throws `Errc::io`.
void install_bundled(const Folder& root, std::string_view entry, std::chrono::milliseconds patience);

/// The cache folders as the engine uses them. They can only make things faster: no member throws or waits
/// without bound, whatever state a folder is in. All may be called from several threads.
class DiskStore {
 public:
  explicit DiskStore(StoreOptions options);

  /// Marks the entry as used.
  Found find(const Key& key);
  /// An entry that came in a bundle, whichever compiler made it.
  Found find_bundled(const Digest& digest);

  /// Waits until no other process is compiling the key. After `lock_timeout` one waiter takes over, and none
  /// waits more than three times that, nor a cancelled background job at all. Look again afterwards: the
  /// other process has usually stored the entry.
  KeyLock lock(const Key& key);

  /// Stores an entry, in place of a damaged one, and keeps the folder within its size limit.
  void put(const Binary& binary);
  /// Stores one that serves in place of this machine's own compiler.
  void put_bundled(const Binary& binary);

  /// The latest records stored under a template's name, newest last, whether or not their entries remain.
  /// The cost does not depend on the number of entries.
  std::vector<Record> recent(std::string_view name);
  /// Reads an entry without marking it as used.
  std::optional<Binary> peek(const Key& key);

  /// Every bundled entry that can be read.
  std::vector<Binary> bundled();

  /// The results of tuning one template, or all.
  std::vector<Tuning> tunings(const Hash& sheet);
  std::vector<Tuning> tunings();
  void put(const std::vector<Tuning>& results);

  /// Adds to the totals that `oncejit stats` shows.
  void add_counters(const CountersByTemplate& increase);

 private:
  /// Calls `visit(root, writable)` for each folder until it returns true. One that fails is passed over.
  void search(const std::function<bool(const Folder&, bool)>& visit);
  Found read(Shelf shelf, const Hash& hash, bool mark_used);
  /// Runs `change` on the folder, which it makes if need be. Returns what went wrong, if anything did.
  std::optional<std::string> write(const std::function<void(const Folder&)>& change) const;
  void keep(const std::function<void(const Folder&)>& change);
  void warn(const std::string& message);

  StoreOptions options_;
  std::atomic<bool> warned_{false};
  std::atomic<bool> swept_{false};
};

}  // namespace oncejit::cache
