#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

namespace oncejit::base {

/// A map from numbers to objects that live elsewhere. Readers take no lock and write nothing, so any number
/// of them run at full speed beside one writer at a time.
template <class T>
class AppendOnlyMap {
 public:
  AppendOnlyMap() { grow(4); }

  [[nodiscard]] T* find(std::uint64_t key) const {
    const Table& table = *current_.load(std::memory_order_acquire);
    for (std::size_t i = table.first_slot(key);; i = table.next_slot(i)) {
      T* value = table.slots[i].value.load(std::memory_order_acquire);
      if (value == nullptr || table.slots[i].key == key) return value;
    }
  }

  /// The caller keeps other writers out, and `key` is not there yet.
  void insert(std::uint64_t key, T& value) {
    if (++size_ * 2 > tables_.back()->slots.size()) grow(size_ * 4);
    tables_.back()->place(key, &value);
  }

 private:
  struct Slot {
    std::uint64_t key = 0;  // written before `value`, and read only after it
    std::atomic<T*> value{nullptr};
  };

  struct Table {
    explicit Table(std::size_t size) : slots(size), shift(64 - std::countr_zero(size)) {}
    [[nodiscard]] std::size_t first_slot(std::uint64_t key) const {
      return (key * 0x9e3779b97f4a7c15) >> shift;
    }
    [[nodiscard]] std::size_t next_slot(std::size_t slot) const { return (slot + 1) & (slots.size() - 1); }
    void place(std::uint64_t key, T* value) {
      std::size_t i = first_slot(key);
      while (slots[i].value.load(std::memory_order_relaxed) != nullptr) i = next_slot(i);
      slots[i].key = key;
      slots[i].value.store(value, std::memory_order_release);
    }

    std::vector<Slot> slots;
    int shift;
  };

  void grow(std::size_t size) {
    auto table = std::make_unique<Table>(std::bit_floor(size));
    if (!tables_.empty()) {
      for (const Slot& slot : tables_.back()->slots) {
        if (T* value = slot.value.load(std::memory_order_relaxed)) table->place(slot.key, value);
      }
    }
    tables_.push_back(std::move(table));
    current_.store(tables_.back().get(), std::memory_order_release);
  }

  std::atomic<const Table*> current_{nullptr};
  std::vector<std::unique_ptr<Table>> tables_;  // outgrown ones stay, since a reader may still be in one
  std::size_t size_ = 0;
};

}  // namespace oncejit::base
