// Looking into the cache folder and looking after it.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/binary.hpp>
#include <oncejit/observe.hpp>
#include <oncejit/options.hpp>
#include <oncejit/tuning.hpp>

namespace oncejit {

struct CacheEntry {
  Key key;
  Record record;
  std::uint64_t size = 0;
  std::chrono::system_clock::time_point last_use;
  bool bundled = false;  // it serves any compiler and is never evicted
};

struct CacheSize {
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;

  bool operator==(const CacheSize&) const = default;
};

struct CacheStats {
  CacheSize compiled;
  CacheSize bundled;
  std::uint64_t max_size = 0;   // the limit on `compiled.bytes`; 0 is no limit
  CountersByTemplate counters;  // of all processes that have used the folder
};

struct Verification {
  struct Damage {
    std::filesystem::path file;
    std::string cause;
  };

  std::uint64_t sound = 0;
  std::uint64_t newer = 0;  // entries in a later release's format, which are left alone
  std::vector<Damage> damaged;
};

struct PruneOptions {
  std::optional<std::uint64_t> max_size;           // bytes to keep; by default the cache's limit
  std::optional<std::chrono::seconds> unused_for;  // also removes what was last used longer ago than this
  bool dry_run = false;
};

struct Pruned {
  std::vector<Key> keys;  // least recently used first
  std::uint64_t bytes = 0;
  CacheSize kept;
};

struct Packed {
  std::vector<Key> keys;
  std::uint64_t bytes = 0;  // of the bundle
  /// A bundle holds one binary for each request. These were left out for a newer one by another compiler.
  std::vector<Key> superseded;
  std::size_t tunings = 0;
};

/// The cache folder that an `Engine` with the same options uses. Every member is safe beside running engines.
/// Failures throw, as does a folder that the engine would not trust. A missing folder is an empty cache, and
/// only `unpack` and `check_writable` make it.
class ONCEJIT_API Cache {
 public:
  explicit Cache(const Options& options = {});

  /// Empty where the disk cache is turned off.
  [[nodiscard]] const std::filesystem::path& dir() const { return dir_; }

  /// In the order of their keys. It reads only records, and leaves out those that `verify` would report.
  [[nodiscard]] std::vector<CacheEntry> list() const;
  /// The one key that starts with `prefix`, which has at least four digits.
  [[nodiscard]] Key resolve(std::string_view prefix) const;
  /// It does not count as a use.
  [[nodiscard]] Binary read(const Key& key) const;

  /// The results of tuning, also those that a change of their template has set aside, and those in the
  /// read-only folders.
  [[nodiscard]] std::vector<Tuning> tunings() const;

  [[nodiscard]] CacheStats stats() const;
  void zero_counters() const;

  /// Makes the folder and a scratch file in it, as a first compile would. The error says why that fails.
  void check_writable() const;
  /// Reads every entry and every result of tuning whole.
  Verification verify(bool remove_damaged = false) const;
  /// Removes compiled entries, the least recently used first, and what killed processes left.
  Pruned prune(const PruneOptions& options = {}) const;
  /// Removes every entry, bundled ones too, the results of tuning and the history that explains compiles.
  /// The counters stay.
  CacheSize clear() const;

  /// Writes the entries with the given keys, or all, to one file. The same entries give the same bytes. A
  /// missing or damaged entry is an error, and then `bundle` stays as it was. So does a file that is no
  /// bundle. The results of tuning those entries go with them, and so do the winners' binaries. It reads the
  /// read-only folders too.
  Packed pack(const std::filesystem::path& bundle, std::span<const Key> keys = {}) const;
  /// Checks the whole bundle, then installs its entries. A bundle is code: unpack only what you would run.
  Packed unpack(const std::filesystem::path& bundle) const;

 private:
  std::filesystem::path dir_;
  std::vector<std::filesystem::path> read_only_dirs_;
  std::uint64_t max_size_;
  bool shared_;
  bool tuned_;
  std::chrono::milliseconds lock_timeout_;
};

/// One thing that makes two binaries different.
struct Difference {
  Reason reason = Reason::source;
  std::string name;  // of the parameter or the file; empty for the other reasons
  std::string text;  // `head_dim changed from 64 to 128`

  bool operator==(const Difference&) const = default;
};

/// What changed from `before` to `after`, the weightiest first. Nothing, where their keys are equal.
ONCEJIT_API std::vector<Difference> differences(const Binary& before, const Binary& after);

}  // namespace oncejit
