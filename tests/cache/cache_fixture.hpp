#pragma once

#include <algorithm>
#include <deque>
#include <filesystem>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/cache.hpp>

#include "base/files.hpp"
#include "cache/disk_store.hpp"
#include "support/forked.hpp"
#include "support/sample_binary.hpp"

namespace oncejit::test {

using Catch::Matchers::ContainsSubstring;

inline std::string contents_of(const std::filesystem::path& file) { return base::read_file(file, 1U << 24U); }

/// Everything under a folder but its subfolders.
inline std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  for (const auto& item : std::filesystem::recursive_directory_iterator(folder)) {
    if (!item.is_directory()) files.push_back(item.path());
  }
  return files;
}

template <class Work>
void on_threads(int count, const Work& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(work, index);
}

/// A cache folder that does not exist yet.
struct CacheFixture {
  base::TemporaryDir scratch;
  std::filesystem::path dir = scratch.path() / "my cache";
  std::filesystem::path root = dir / "oncejit-v1";
  std::vector<std::string> warnings;
  cache::StoreOptions options{.dir = dir,
                              .lock_timeout = std::chrono::minutes(10),
                              .warn = [this](const std::string& message) { warnings.push_back(message); }};

  /// A new one each time, as a new process would have.
  [[nodiscard]] cache::DiskStore store() const { return cache::DiskStore(options); }
  [[nodiscard]] Cache inspector() const {
    return Cache(
        {.cache_dir = options.dir, .cache_max_size = options.max_size, .cache_shared = options.shared});
  }

  [[nodiscard]] std::filesystem::path file_of(const Binary& binary) const {
    const auto name = key_of(binary).hex();
    return root / "entries" / name.substr(0, 2) / name;
  }
  [[nodiscard]] bool holds(const Binary& binary) const { return store().peek(key_of(binary)) == binary; }

  void put_last_used(const Binary& binary, std::chrono::hours ago) const {
    store().put(binary);
    last_write_time(file_of(binary), std::filesystem::file_time_type::clock::now() - ago);
  }
};

}  // namespace oncejit::test
