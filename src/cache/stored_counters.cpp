// The totals are spread over a fixed number of slots. A writer takes the first slot that is free and replaces
// its file, so it does not wait for a stopped process; a reader adds up all slots and takes no lock.
//
//   slot = frame("OJCOUNTS", list(template:text list(counter:text value:u64)))      the latest template last
//
// A counter that this release does not know is carried along.
#include "cache/stored_counters.hpp"

#include <algorithm>
#include <thread>

#include "base/text.hpp"
#include "cache/encoding.hpp"
#include "cache/layout.hpp"

namespace oncejit::cache {
namespace {

using NamedCounts = std::vector<std::pair<std::string, std::uint64_t>>;
using CounterSlot = std::vector<std::pair<std::string, NamedCounts>>;

constexpr const char* counters_folder = "counters";
constexpr std::string_view counters_magic = "OJCOUNTS";
constexpr int counter_slots = 32;
constexpr std::size_t max_counted_name_size = 256;
constexpr std::chrono::milliseconds slot_patience(2000);

std::string slot_name(int slot) { return base::format("{:02x}", slot); }

/// Calls `visit(stored name, counter)` for each counter.
template <class SomeCounters, class Visit>
void for_each_counter(SomeCounters& counters, const Visit& visit) {
  for (const auto& [name, field] : counter_fields) visit(std::string(name), counters.*field);
  for (std::size_t i = 0; i < reason_names.size(); ++i)
    visit("compiles." + std::string(reason_names[i]), counters.compiles_by_reason[i]);
}

void add_count(NamedCounts& counts, const std::string& name, std::uint64_t value) {
  const auto known = std::ranges::find(counts, name, &NamedCounts::value_type::first);
  if (known != counts.end()) {
    known->second += value;
  } else if (value != 0) {
    counts.emplace_back(name, value);
  }
}

/// Moves a template's counts to the end of the slot, and returns them.
NamedCounts& latest_counts(CounterSlot& slot, std::string_view name) {
  const auto known = std::ranges::find(slot, name, &CounterSlot::value_type::first);
  if (known == slot.end()) return slot.emplace_back(name, NamedCounts()).second;
  std::rotate(known, known + 1, slot.end());
  return slot.back().second;
}

void add_to_slot(CounterSlot& slot, const CountersByTemplate& increase) {
  for (const auto& [name, counters] : increase) {
    auto& counts = latest_counts(slot, std::string_view(name).substr(0, max_counted_name_size));
    for_each_counter(counters,
                     [&](const std::string& counter, auto value) { add_count(counts, counter, value); });
    while (slot.size() > max_counted_names) {
      auto& other = latest_counts(slot, other_templates);
      for (const auto& [counter, value] : slot.front().second) add_count(other, counter, value);
      slot.erase(slot.begin());
    }
  }
}

/// A damaged slot starts again from zero. One that cannot be read gives nothing, and is left alone.
std::optional<CounterSlot> read_slot(const Folder& folder, const std::string& name) try {
  CounterSlot slot;
  if (const auto file = folder.open(name))
    decode_frame(counters_magic, file->read_all(std::size_t{4} << 20), slot);
  return slot;
} catch (const Error& error) {
  return error.code() == Errc::damaged ? std::optional(CounterSlot()) : std::nullopt;
}

}  // namespace

void add_stored_counters(const Folder& root, const CountersByTemplate& increase) {
  const Folder folder = root.make(counters_folder);
  const Folder work = work_folder(root);
  const auto deadline = HeldFile::Clock::now() + slot_patience;
  do {
    for (int index = 0; index < counter_slots; ++index) {
      const auto name = slot_name(index);
      const HeldFile lock = HeldFile::try_lock(work, "counters-" + name);
      auto slot = lock ? read_slot(folder, name) : std::nullopt;
      if (!slot) continue;
      add_to_slot(*slot, increase);
      draft_of(root, make_frame(counters_magic, Writer::encode(*slot))).publish(folder, name);
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  } while (HeldFile::Clock::now() < deadline);
}

CountersByTemplate read_stored_counters(const Folder& root) {
  CountersByTemplate totals;
  const auto folder = root.find(counters_folder);
  for (int index = 0; folder && index < counter_slots; ++index) {
    for (const auto& entry : read_slot(*folder, slot_name(index)).value_or(CounterSlot())) {
      const NamedCounts& counts = entry.second;
      for_each_counter(totals[entry.first], [&](const std::string& counter, std::uint64_t& sum) {
        const auto known = std::ranges::find(counts, counter, &NamedCounts::value_type::first);
        if (known != counts.end()) sum += known->second;
      });
    }
  }
  return totals;
}

void zero_stored_counters(const Folder& root) {
  const auto folder = root.find(counters_folder);
  for (int index = 0; folder && index < counter_slots; ++index) {
    const auto name = slot_name(index);
    if (!folder->facts(name)) continue;
    const HeldFile lock = HeldFile::lock(work_folder(root), "counters-" + name, slot_patience);
    folder->remove(name);
  }
}

}  // namespace oncejit::cache
