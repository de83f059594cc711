#include "jit/recent_binaries.hpp"

#include <algorithm>

#include "cache/explain.hpp"

namespace oncejit::jit {
namespace {
constexpr std::size_t recent_binaries_kept = 64;
}

void RecentBinaries::add(const std::string& name, std::shared_ptr<const Binary> binary) {
  const std::scoped_lock lock(mutex_);
  auto& recent = by_name_[name];
  recent.push_back(std::move(binary));
  if (recent.size() > recent_binaries_kept) recent.pop_front();
}

Explanation RecentBinaries::explain(const Record& wanted, const Recipe& recipe) {
  std::deque<std::shared_ptr<const Binary>> in_memory;
  {
    const std::scoped_lock lock(mutex_);
    in_memory = by_name_[wanted.name];
  }
  std::vector<Record> known = disk_.recent(wanted.name);
  for (const auto& binary : in_memory) known.push_back(binary->record);
  return cache::explain(wanted, recipe.sources().files(), known, [&](const Key& key) {
    const auto held =
        std::ranges::find(in_memory, key, [](const auto& binary) { return binary->record.request.key(); });
    if (held != in_memory.end()) return std::optional(**held);
    if (auto compiled = disk_.peek(key)) return compiled;
    const auto bundled = std::ranges::find(known, key, [](const Record& each) { return each.request.key(); });
    return disk_.find_bundled(bundled->request.digest()).binary;
  });
}

void RecentBinaries::clear() {
  const std::scoped_lock lock(mutex_);
  by_name_.clear();
}

}  // namespace oncejit::jit
