#include "cache/layout.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cache/entry_format.hpp"

namespace oncejit::cache {
namespace {

constexpr const char* root_name = "oncejit-v1";

Folder::Access access_for(bool shared) { return shared ? Folder::Access::shared : Folder::Access::own; }
const char* shelf_name(Shelf shelf) { return shelf == Shelf::entries ? "entries" : "bundled"; }

void require_own_name(Shelf shelf, const Record& record, const std::string& name) {
  const auto own = shelf == Shelf::entries ? record.request.key().hex() : record.request.digest().hex();
  if (own != name) base::fail(Errc::damaged, "it holds another entry, {}", own.substr(0, 12));
}

}  // namespace

std::optional<Folder> find_root(const std::filesystem::path& dir, bool shared) {
  const auto top = Folder::find_top(dir, access_for(shared));
  return top ? top->find(root_name) : std::nullopt;
}

std::vector<Folder> find_roots(const std::filesystem::path& dir,
                               const std::vector<std::filesystem::path>& read_only_dirs, bool shared) {
  std::vector<Folder> roots;
  if (auto root = find_root(dir, shared)) roots.push_back(std::move(*root));
  for (const auto& other : read_only_dirs) {
    if (auto root = find_root(other, shared)) roots.push_back(std::move(*root));
  }
  return roots;
}

Folder make_root(const std::filesystem::path& dir, bool shared) {
  Folder root = Folder::make_top(dir, access_for(shared)).make(root_name);
  if (!root.facts("CACHEDIR.TAG")) {
    draft_of(
        root,
        "Signature: 8a477f597d28d172789f06886806bc55\n"
        "# oncejit keeps compiled kernels here. Backups may skip this folder: https://bford.info/cachedir/\n")
        .publish(root, "CACHEDIR.TAG");
  }
  return root;
}

void fail_to_use(const std::string& path, const Error& error) {
  base::fail(
      error.code(), "cannot use {}: {}{}", path, error.what(),
      error.code() == Errc::damaged ? "; `oncejit verify` finds damaged entries and can remove them" : "");
}

HeldFile draft_of(const Folder& root, std::string_view bytes) {
  HeldFile draft = HeldFile::draft(work_folder(root));
  draft.write(bytes);
  return draft;
}

std::vector<std::string> hex_names(const Folder& folder, std::size_t digits) {
  const auto is_digit = [](char letter) {
    return (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'f');
  };
  auto names = folder.names();
  std::erase_if(
      names, [&](const auto& name) { return name.size() != digits || !std::ranges::all_of(name, is_digit); });
  return names;
}

std::optional<Shard> Shard::find(const Folder& root, Shelf shelf, std::string_view name) {
  const std::string prefix(name.substr(0, 2));
  auto folder = root.find(shelf_name(shelf));
  if (folder) folder = folder->find(prefix);
  if (!folder) return std::nullopt;
  return Shard{shelf, prefix, std::move(*folder)};
}

Shard Shard::make(const Folder& root, Shelf shelf, std::string_view name) {
  const std::string prefix(name.substr(0, 2));
  return {shelf, prefix, root.make(shelf_name(shelf)).make(prefix)};
}

std::vector<std::string> Shard::names() const {
  auto found = hex_names(folder, 2 * sizeof(Hash));
  std::erase_if(found, [&](const std::string& name) { return !name.starts_with(prefix); });
  return found;
}

std::vector<std::string> Shard::all(const Folder& root, Shelf shelf) {
  const auto folder = root.find(shelf_name(shelf));
  return folder ? hex_names(*folder, 2) : std::vector<std::string>();
}

Record Shard::read_record(const OpenFile& file, const std::string& name) const {
  constexpr std::uint64_t usual_size = 1024;
  auto head = file.file.read(0, std::min(usual_size, file.size));
  const auto size = record_size(head);
  if (size > head.size() && size <= std::min<std::uint64_t>(file.size, max_entry_size))
    head = file.file.read(0, size);
  Record record = decode_record(head);
  require_own_name(shelf, record, name);
  return record;
}

Binary Shard::read_binary(const OpenFile& file, const std::string& name) const {
  Binary binary = decode_entry(file.read_all(max_entry_size));
  require_own_name(shelf, binary.record, name);
  return binary;
}

}  // namespace oncejit::cache
