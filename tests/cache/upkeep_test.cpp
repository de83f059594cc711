#include "cache/cache_fixture.hpp"

namespace oncejit::test {

TEST_CASE_METHOD(CacheFixture, "verify names each damaged file and why, and removes them only when asked") {
  for (const int head_dim : {64, 128}) store().put(sample_binary(head_dim));
  const auto file = file_of(sample_binary(64));
  resize_file(file, file_size(file) - 1);

  for (const bool remove_damaged : {false, true}) {
    const auto result = inspector().verify(remove_damaged);
    CHECK(result.sound == 1);
    REQUIRE(result.damaged.size() == 1);
    CHECK(result.damaged[0].file == file);
    CHECK(result.damaged[0].cause == "it is cut short");
    CHECK(exists(file) != remove_damaged);
  }
  CHECK(holds(sample_binary(128)));
}

TEST_CASE_METHOD(CacheFixture, "prune removes the least recently used entries, by size or by age") {
  for (int days = 1; days <= 5; ++days) put_last_used(sample_binary(days), std::chrono::days(days));
  const auto size = file_size(file_of(sample_binary(1)));
  CHECK(inspector().prune({.unused_for = std::chrono::seconds::max()}).keys.empty());

  PruneOptions prune{.dry_run = GENERATE(false, true)};
  SECTION("to a size") { prune.max_size = 4 * size - 1; }
  SECTION("to the cache's limit") { options.max_size = 3 * size; }
  SECTION("by age") { prune.unused_for = std::chrono::hours(80); }
  const auto pruned = inspector().prune(prune);
  CHECK(pruned.keys == std::vector{key_of(sample_binary(5)), key_of(sample_binary(4))});
  CHECK(pruned.bytes == 2 * size);
  CHECK(pruned.kept == CacheSize{3, 3 * size});
  for (int days = 1; days <= 5; ++days) CHECK(holds(sample_binary(days)) == (days <= 3 || prune.dry_run));
}

TEST_CASE_METHOD(CacheFixture, "prune, clear and verify touch only what oncejit wrote") {
  const Binary binary = sample_binary();
  store().put(binary);
  const auto name = key_of(binary).hex();
  const auto shard = file_of(binary).parent_path();
  create_directory(dir / "ab");
  const std::vector theirs{dir / "thesis.tex",        dir / name,
                           dir / "ab" / name,         root / "notes",
                           root / "work" / "my.lock", root / "entries" / name,
                           shard / (name + ".bak"),   shard / std::string(64, name[0] == '0' ? '1' : '0'),
                           root / "history" / "todo"};
  for (const auto& file : theirs) base::write_file(file, "mine");

  SECTION("prune") { CHECK(inspector().prune({.max_size = 0}).keys.size() == 1); }
  SECTION("clear") { CHECK(inspector().clear().entries == 1); }
  CHECK(inspector().verify(true).damaged.empty());
  CHECK_FALSE(exists(file_of(binary)));
  for (const auto& file : theirs) CHECK(contents_of(file) == "mine");
}

TEST_CASE_METHOD(CacheFixture, "prune and clear follow no symbolic link inside the cache") {
  const Binary binary = sample_binary();
  store().put(binary);
  const std::array paths{root, root / "entries", file_of(binary).parent_path()};
  const auto& path = paths.at(GENERATE(0, 1, 2));
  rename(path, scratch.path() / "elsewhere");
  create_directory_symlink(scratch.path() / "elsewhere", path);

  CHECK_THROWS_WITH(inspector().clear(), ContainsSubstring(path.native() + " is a file or a link"));
  CHECK_THROWS_WITH(inspector().prune({.max_size = 0}), ContainsSubstring("is a file or a link"));
  CHECK(exists(file_of(binary)));
}

TEST_CASE_METHOD(CacheFixture, "the cache folder itself may be a symbolic link") {
  store().put(sample_binary());
  options.dir = scratch.path() / "link";
  create_directory_symlink(dir, options.dir);
  CHECK(holds(sample_binary()));
  CHECK(inspector().clear().entries == 1);
}

}  // namespace oncejit::test
