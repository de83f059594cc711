#include "cache/history.hpp"

#include <algorithm>

#include "cache/entry_format.hpp"
#include "cache/hasher.hpp"
#include "cache/layout.hpp"

namespace oncejit::cache {
namespace {

constexpr const char* history_folder = "history";
constexpr std::size_t history_shards = 16;
constexpr std::size_t max_history_size = std::size_t{256} << 10;

std::vector<Record> read_history_file(const Folder& shard, const std::string& file_name) try {
  const auto file = shard.open(file_name);
  return file ? decode_history(file->read_all(max_history_size)) : std::vector<Record>();
} catch (const Error&) {
  return {};
}

/// Leaves a quarter of the shard free, so that the next new names need not look at every file's age.
void make_room_for_a_name(const Folder& shard) {
  constexpr std::size_t capacity = max_history_names / history_shards;
  const auto names = hex_names(shard, 2 * sizeof(Hash));
  if (names.size() < capacity) return;
  std::vector<std::pair<std::chrono::system_clock::time_point, std::string>> by_age;
  by_age.reserve(names.size());
  for (const auto& name : names) by_age.emplace_back(shard.facts(name).value_or(FileFacts()).modified, name);
  std::ranges::sort(by_age);
  by_age.resize(by_age.size() - capacity * 3 / 4);
  for (const auto& [age, name] : by_age) shard.remove(name);
}

}  // namespace

std::vector<Record> read_history(const Folder& root, std::string_view name) {
  const auto file_name = hash_of(name).hex();
  auto folder = root.find(history_folder);
  if (folder) folder = folder->find(file_name.substr(0, 1));
  return folder ? read_history_file(*folder, file_name) : std::vector<Record>();
}

void add_to_history(const Folder& root, const Record& record) try {
  const auto file_name = hash_of(record.name).hex();
  const Folder shard = root.make(history_folder).make(file_name.substr(0, 1));
  auto records = read_history_file(shard, file_name);
  if (records.empty()) make_room_for_a_name(shard);

  std::erase_if(records, [&](const Record& known) { return known.request == record.request; });
  records.push_back(record);
  if (records.size() > history_length) records.erase(records.begin(), records.end() - history_length);
  auto bytes = encode_history(records);
  while (bytes.size() > max_history_size) {
    records.erase(records.begin(), records.end() - std::ssize(records) / 2);
    bytes = encode_history(records);
  }
  draft_of(root, bytes).publish(shard, file_name);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): it costs only an explanation
}

void clear_history(const Folder& root) {
  const auto folder = root.find(history_folder);
  if (!folder) return;
  for (const auto& digit : hex_names(*folder, 1)) {
    if (const auto shard = folder->find(digit)) {
      for (const auto& name : hex_names(*shard, 2 * sizeof(Hash))) shard->remove(name);
    }
  }
}

}  // namespace oncejit::cache
