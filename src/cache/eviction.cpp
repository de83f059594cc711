// usage = frame("OJUSAGE ", bytes:u64)
#include "cache/eviction.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cache/encoding.hpp"
#include "cache/layout.hpp"

namespace oncejit::cache {
namespace {

constexpr const char* usage_name = "usage";
constexpr std::string_view usage_magic = "OJUSAGE ";

}  // namespace

std::vector<EntryFile> entries_by_age(const Folder& root) {
  std::vector<EntryFile> files;
  for_each_entry(root, Shelf::entries, [&](const Shard& shard, const std::string& name) {
    if (const auto facts = shard.folder.facts(name)) files.push_back({*facts, name});
  });
  std::ranges::sort(files, {}, &EntryFile::modified);
  return files;
}

std::uint64_t size_of(std::span<const EntryFile> files) {
  std::uint64_t size = 0;
  for (const auto& file : files) size += file.size;
  return size;
}

std::size_t excess(std::span<const EntryFile> files, std::uint64_t size) {
  std::size_t count = 0;
  for (auto left = size_of(files); left > size; ++count) left -= files[count].size;
  return count;
}

// Its holders are quick, except for a scan, which a short patience should not interrupt.
StoreLock::StoreLock(Folder root, std::chrono::milliseconds patience)
    : root_(std::move(root)),
      lock_(HeldFile::lock(work_folder(root_), "store",
                           std::clamp<std::chrono::milliseconds>(patience, std::chrono::seconds(1),
                                                                 std::chrono::seconds(10)))) {
  if (!lock_) base::fail(Errc::io, "cannot write in {}: other processes keep it locked", root_.path(""));
}

StoreLock::~StoreLock() {
  try {
    // After a takeover two writers have counted at once. Without the file, the next store counts afresh.
    if (!lock_.still_held()) root_.remove(usage_name);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then nothing can be stored either
  }
}

void StoreLock::reserve(std::uint64_t size, std::uint64_t limit) {
  auto used = usage();
  if (!used || *used > limit - size) {
    const auto files = entries_by_age(root_);
    const auto goal = std::max(limit - limit / 10, size) - size;
    const auto count = size_of(files) > limit - size ? excess(files, goal) : 0;
    evict(files, count);
    used = size_of(std::span(files).subspan(count));
  }
  set_usage(*used + size);
}

void StoreLock::evict(std::span<const EntryFile> files, std::size_t count) {
  for (const auto& file : files.first(count)) {
    if (const auto shard = Shard::find(root_, Shelf::entries, file.name)) shard->folder.remove(file.name);
  }
  HeldFile::sweep(work_folder(root_));
  set_usage(size_of(files.subspan(count)));
}

std::optional<std::uint64_t> StoreLock::usage() const try {
  const auto file = root_.open(usage_name);
  if (!file) return std::nullopt;
  std::uint64_t bytes = 0;
  decode_frame(usage_magic, file->read_all(1024), bytes);
  return bytes;
} catch (const Error&) {
  return std::nullopt;
}

void StoreLock::set_usage(std::uint64_t bytes) try {
  draft_of(root_, make_frame(usage_magic, Writer::encode(bytes))).publish(root_, usage_name);
} catch (const Error&) {
  root_.remove(usage_name);  // a full disk must not fail a prune, and the next store counts afresh
}

}  // namespace oncejit::cache
