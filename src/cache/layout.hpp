// Where things are in the cache folder. All is under one subfolder, as the rest may be the user's.
//
//   oncejit-v1/CACHEDIR.TAG
//              entries/ab/<key>       what was compiled here; `ab` starts the name
//              bundled/ab/<digest>    what came in bundles
//              history/a/<hash>       the latest records of one template name
//              tuned/<hash>           the results of tuning one template
//              counters/<slot>
//              usage                  no less than the bytes in entries/
//              work/                  locks and files being written
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/binary.hpp>

#include "cache/folder.hpp"
#include "cache/held_file.hpp"

namespace oncejit::cache {

std::optional<Folder> find_root(const std::filesystem::path& dir, bool shared);
/// The roots that exist, of the writable folder and then of the read-only ones.
std::vector<Folder> find_roots(const std::filesystem::path& dir,
                               const std::vector<std::filesystem::path>& read_only_dirs, bool shared);
Folder make_root(const std::filesystem::path& dir, bool shared);

/// Rethrows a failure to read an entry, for a person: with the file's path and what to do.
[[noreturn]] void fail_to_use(const std::string& path, const Error& error);

inline Folder work_folder(const Folder& root) { return root.make("work"); }

/// A draft that holds `bytes`, ready to be published.
HeldFile draft_of(const Folder& root, std::string_view bytes);

/// The names in a folder that are `digits` lower-case hexadecimal digits. Nothing else there is oncejit's.
std::vector<std::string> hex_names(const Folder& folder, std::size_t digits);

enum class Shelf : std::uint8_t { entries, bundled };

/// One of the 256 folders of a shelf, chosen by the first two digits of an entry's name.
struct Shard {
  Shelf shelf;
  std::string prefix;
  Folder folder;

  static std::optional<Shard> find(const Folder& root, Shelf shelf, std::string_view name);
  static Shard make(const Folder& root, Shelf shelf, std::string_view name);
  /// The prefixes of those that exist.
  static std::vector<std::string> all(const Folder& root, Shelf shelf);

  [[nodiscard]] std::vector<std::string> names() const;

  /// These throw `Errc::damaged` unless the file is whole and is the entry that `name` stands for.
  [[nodiscard]] Record read_record(const OpenFile& file, const std::string& name) const;
  [[nodiscard]] Binary read_binary(const OpenFile& file, const std::string& name) const;
};

/// Calls `visit(shard, name)` for every entry of a shelf.
template <class Visit>
void for_each_entry(const Folder& root, Shelf shelf, const Visit& visit) {
  for (const auto& prefix : Shard::all(root, shelf)) {
    if (const auto shard = Shard::find(root, shelf, prefix)) {
      for (const auto& name : shard->names()) visit(*shard, name);
    }
  }
}

}  // namespace oncejit::cache
