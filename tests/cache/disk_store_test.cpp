#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>

#include "cache/cache_fixture.hpp"
#include "cache/entry_format.hpp"
#include "support/reseal.hpp"

namespace oncejit::test {

namespace {

/// All that the engine asks of the store for one miss. Says whether the entry was then there.
bool miss_and_store(cache::DiskStore& store, const Binary& binary) {
  store.find(key_of(binary));
  store.find_bundled(binary.record.request.digest());
  const cache::KeyLock lock = store.lock(key_of(binary));
  store.recent(binary.record.name);
  store.put(binary);
  store.add_counters({{binary.record.name, {.compiles = 1}}});
  return store.find(key_of(binary)).binary == binary;
}

}  // namespace

TEST_CASE_METHOD(CacheFixture, "a stored binary is found by a later process, and by its key alone") {
  options.dir = dir / "not" / "yet" / "";
  CHECK_FALSE(store().find(key_of(sample_binary())).binary);
  CHECK_FALSE(exists(dir));

  CHECK(Forked([&] { return store().put(sample_binary()), "stored"; }).result() == "stored");
  CHECK(store().find(key_of(sample_binary())).binary == sample_binary());
  const auto other = store().find(key_of(sample_binary(64)));
  CHECK_FALSE(other.binary);
  CHECK(other.damage.empty());
  CHECK_FALSE(store().find_bundled(sample_binary().record.request.digest()).binary);
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(CacheFixture, "a damaged entry is never loaded, says what is wrong, and is replaced") {
  const Binary binary = sample_binary();
  store().put(binary);
  const auto file = file_of(binary);
  auto bytes = contents_of(file);
  std::string cause = "not a regular file";
  const auto replace_with = [&](const std::string& wrong, const char* expected) {
    base::write_file(file, wrong);
    cause = expected;
  };
  SECTION("empty") { replace_with("", "empty"); }
  SECTION("cut short") { replace_with(bytes.substr(0, bytes.size() / 2), "cut short"); }
  SECTION("one flipped bit") {
    bytes[bytes.size() / 2] ^= 1;
    replace_with(bytes, "checksum");
  }
  SECTION("under another key's name") {
    replace_with(cache::encode_entry(sample_binary(64)), "another entry");
  }
  SECTION("past the limit") {
    resize_file(file, cache::max_entry_size + 1);
    cause = "the limit is";
  }
  SECTION("a pipe") { REQUIRE((remove(file) && ::mkfifo(file.c_str(), 0644) == 0)); }
  SECTION("a folder") { REQUIRE((remove(file) && create_directory(file))); }
  SECTION("a link") {
    rename(file, scratch.path() / "elsewhere");
    create_symlink(scratch.path() / "elsewhere", file);
    cause = "symbolic link";
  }

  const auto found = store().find(key_of(binary));
  CHECK_FALSE(found.binary);
  CHECK_THAT(found.damage, ContainsSubstring(cause));
  store().put(binary);
  CHECK(holds(binary));
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(CacheFixture, "an entry in a later format is a miss that is left alone") {
  const Binary binary = sample_binary();
  store().put(binary);
  auto bytes = contents_of(file_of(binary));
  bytes[8] = 2;
  base::write_file(file_of(binary), reseal(bytes));

  const auto found = store().find(key_of(binary));
  CHECK_FALSE(found.binary);
  CHECK(found.damage.empty());
  store().put(binary);
  CHECK(inspector().verify(true).newer == 1);
  CHECK(contents_of(file_of(binary)) == reseal(bytes));
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(CacheFixture, "with no folder nothing is stored and nothing is said") {
  options.dir.clear();
  auto disk = store();
  CHECK_FALSE(miss_and_store(disk, sample_binary()));
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(CacheFixture, "a folder that cannot be made gives one warning, which names it") {
  base::write_file(dir, "a file");
  options.dir = GENERATE(true, false) ? dir : dir / "below";
  auto disk = store();
  CHECK_FALSE(miss_and_store(disk, sample_binary(64)));
  CHECK_FALSE(miss_and_store(disk, sample_binary(128)));
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], ContainsSubstring(options.dir.native() + ": Not a directory"));
}

TEST_CASE_METHOD(CacheFixture,
                 "a read-only folder serves hits in silence, and warns once when it cannot store") {
  const auto umask = ::umask(022);
  store().put(sample_binary(64));
  ::umask(umask);
  const auto set_folder_modes = [&](mode_t mode) {
    ::chmod(scratch.path().c_str(), mode);
    for (const auto& item : std::filesystem::recursive_directory_iterator(scratch.path())) {
      if (item.is_directory()) ::chmod(item.path().c_str(), mode);
    }
  };
  set_folder_modes(0555);
  Forked user([&]() -> std::string {
    become_user(40001, 40001);
    auto disk = store();
    if (disk.find(key_of(sample_binary(64))).binary != sample_binary(64)) return "no hit";
    disk.add_counters({{"rope", {.disk_hits = 1}}});
    if (!warnings.empty()) return "a hit warned";
    if (miss_and_store(disk, sample_binary(96)) || miss_and_store(disk, sample_binary(128))) return "stored";
    return std::to_string(warnings.size()) + " warning: " + warnings.at(0);
  });
  CHECK_THAT(user.result(), ContainsSubstring("1 warning") && ContainsSubstring("Permission denied"));
  set_folder_modes(0755);
}

TEST_CASE_METHOD(CacheFixture, "a write that finds no room warns once and leaves nothing behind") {
  Forked limited([&]() -> std::string {
    const rlimit limit{4096, 4096};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    auto disk = store();
    if (miss_and_store(disk, sample_binary(64, "rope", 5000)) ||
        miss_and_store(disk, sample_binary(96, "rope", 5000)))
      return "stored";
    if (!miss_and_store(disk, sample_binary(128))) return "a small entry was not stored";
    return std::to_string(warnings.size()) + " warning: " + warnings.at(0);
  });
  CHECK_THAT(limited.result(), ContainsSubstring("1 warning") && ContainsSubstring("limit on file sizes"));
  CHECK(files_under(root / "work").empty());
  CHECK(files_under(root / "entries").size() == 1);
}

TEST_CASE_METHOD(CacheFixture,
                 "a binary too large for an entry or for the cache is not stored, and evicts nothing") {
  store().put(sample_binary(64));
  const bool for_the_cache = GENERATE(true, false);
  options.max_size = for_the_cache ? 5000 : 0;
  store().put(sample_binary(128, "rope", for_the_cache ? 5000 : cache::max_entry_size));
  CHECK(files_under(root / "entries") == std::vector{file_of(sample_binary(64))});
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], ContainsSubstring(for_the_cache ? "ONCEJIT_CACHE_MAX_SIZE" : "at most 268435456"));
}

TEST_CASE_METHOD(CacheFixture, "a folder deleted during a compile is made again") {
  auto disk = store();
  disk.put(sample_binary(64));
  const cache::KeyLock lock = disk.lock(key_of(sample_binary()));
  remove_all(dir);
  disk.put(sample_binary());
  CHECK(holds(sample_binary()));
  CHECK(contents_of(root / "CACHEDIR.TAG").starts_with("Signature: 8a477f597d28d172789f06886806bc55"));
  CHECK_FALSE(exists(dir / "CACHEDIR.TAG"));
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(CacheFixture, "deleting the folder again and again never gives a wrong binary or damage") {
  auto disk = store();
  std::atomic<int> working{3};
  std::atomic<int> wrong{0};
  on_threads(4, [&](int thread) {
    std::error_code ignored;
    while (thread == 3 && working > 0) remove_all(dir, ignored);
    for (int round = 0; thread < 3 && round < 40; ++round) {
      const Binary binary = sample_binary(round % 5);
      miss_and_store(disk, binary);
      const auto found = disk.find(key_of(binary));
      if (!found.damage.empty() || found.binary.value_or(binary) != binary) ++wrong;
    }
    --working;
  });
  CHECK(wrong == 0);
  CHECK(warnings.size() <= 1);
  CHECK(miss_and_store(disk, sample_binary()));
}

}  // namespace oncejit::test
