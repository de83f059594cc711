#include <map>

#include "cache/cache_fixture.hpp"

namespace oncejit::test {

TEST_CASE_METHOD(CacheFixture, "looking at a missing cache finds it empty and does not make it") {
  if (GENERATE(false, true)) options.dir.clear();
  const Cache cache = inspector();
  CHECK(cache.list().empty());
  CHECK(cache.stats().compiled == CacheSize());
  CHECK(cache.verify(true).sound == 0);
  CHECK(cache.prune().keys.empty());
  CHECK(cache.clear() == CacheSize());
  cache.zero_counters();
  CHECK_THROWS_WITH(cache.resolve("abcd"), ContainsSubstring("no entry"));
  CHECK_THROWS_WITH(cache.read(Key()), ContainsSubstring("no entry"));
  CHECK_THROWS_WITH(cache.pack(scratch.path() / "bundle"), ContainsSubstring("nothing to pack"));
  CHECK(is_empty(scratch.path()));
}

TEST_CASE_METHOD(CacheFixture, "the list has every sound entry once, in the order of the keys") {
  options.max_size = 1U << 30U;
  std::map<Key, Binary> stored;
  std::mt19937_64 random(2);
  for (int index = 0; index < 120; ++index) {
    Binary binary = random_binary(random);
    if (index == 0)
      binary.record.request.options.emplace_back(5000, 'x');  // more than the first read takes in
    put_last_used(binary, std::chrono::hours(48));
    stored[key_of(binary)] = binary;
  }
  store().put(sample_binary());
  resize_file(file_of(sample_binary()), 0);

  const auto entries = inspector().list();
  REQUIRE(entries.size() == stored.size());
  CacheSize size{.entries = 1};
  auto entry = entries.begin();
  for (const auto& [key, binary] : stored) {
    REQUIRE(inspector().read(key) == binary);
    REQUIRE((entry->key == key && entry->record == binary.record && !entry->bundled));
    REQUIRE(entry->size == file_size(file_of(binary)));
    REQUIRE(
        std::chrono::round<std::chrono::hours>(std::chrono::system_clock::now() - entry->last_use).count() ==
        48);
    size = {size.entries + 1, size.bytes + entry++->size};
  }
  CHECK(inspector().stats().compiled == size);
  CHECK(inspector().stats().max_size == options.max_size);
  CHECK_THROWS_WITH(inspector().read(key_of(sample_binary())),
                    ContainsSubstring(file_of(sample_binary()).native() + ": it is empty"));
}

TEST_CASE_METHOD(CacheFixture, "a key prefix works as in git") {
  std::map<std::string, int> seen;
  int second = 0;
  const auto start_of = [](int head_dim) { return key_of(sample_binary(head_dim)).hex().substr(0, 4); };
  while (seen.emplace(start_of(second), second).second) ++second;
  const int first = seen[start_of(second)];
  const Key key = key_of(sample_binary(first));

  store().put(sample_binary(first));
  const Cache cache = inspector();
  auto shouted = key.hex();
  for (auto& digit : shouted) digit = static_cast<char>(std::toupper(digit));
  CHECK(cache.resolve(start_of(first)) == key);
  CHECK(cache.resolve(shouted + "\n") == key);
  CHECK_THROWS_WITH(cache.resolve(key.hex().substr(0, 3)), ContainsSubstring("at least 4 digits"));
  CHECK_THROWS_WITH(cache.resolve("../usage"), ContainsSubstring("is not a key"));
  CHECK_THROWS_WITH(cache.resolve(key.hex() + "0"), ContainsSubstring("is not a key"));
  CHECK_THROWS_WITH(cache.resolve(key_of(sample_binary(second)).hex()), ContainsSubstring("no entry"));

  store().put(sample_binary(second));
  CHECK(cache.resolve(key.hex().substr(0, 12)) == key);
  CHECK_THROWS_WITH(cache.resolve(start_of(first)),
                    ContainsSubstring("ambiguous") &&
                        ContainsSubstring(key.hex().substr(0, 12) + "  rope sm_90 T=bf16") &&
                        ContainsSubstring("head_dim=" + std::to_string(second)));
}

}  // namespace oncejit::test
