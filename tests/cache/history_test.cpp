#include "cache/history.hpp"

#include "cache/cache_fixture.hpp"

namespace oncejit::test {

TEST_CASE_METHOD(CacheFixture,
                 "history holds a name's latest records once each, newest last, beyond their entries") {
  auto disk = store();
  for (int head_dim = 0; head_dim < 70; ++head_dim) disk.put(sample_binary(head_dim));
  disk.put(sample_binary(10));
  disk.put(sample_binary(1, "norm"));
  inspector().prune({.max_size = 0});

  const auto records = disk.recent("rope");
  REQUIRE(records.size() == cache::history_length);
  CHECK(records.front() == sample_binary(6).record);
  CHECK(records.back() == sample_binary(10).record);
  CHECK(disk.recent("norm") == std::vector{sample_binary(1, "norm").record});
  CHECK(disk.recent("../other").empty());

  inspector().clear();
  CHECK(disk.recent("rope").empty());
}

TEST_CASE_METHOD(CacheFixture, "history loses no record when threads store in parallel") {
  auto disk = store();
  on_threads(8, [&](int thread) {
    for (int round = 0; round < 8; ++round) disk.put(sample_binary(8 * thread + round));
  });
  CHECK(disk.recent("rope").size() == 64);
}

TEST_CASE_METHOD(CacheFixture, "history does not pile up under new names or long records") {
  const auto folder = cache::make_root(dir, false);
  Record record = sample_binary().record;
  for (std::size_t step = 0; step < cache::max_history_names + 100; ++step) {
    record.name = "step " + std::to_string(step);
    cache::add_to_history(folder, record);
  }
  CHECK(files_under(root / "history").size() <= cache::max_history_names);

  for (char letter = 'a'; letter < 'k'; ++letter) {
    record.request.options = {std::string(100'000, letter)};
    cache::add_to_history(folder, record);
  }
  const auto records = store().recent(record.name);
  REQUIRE(records.size() <= 2);
  CHECK(records.at(records.size() - 1) == record);
}

TEST_CASE_METHOD(CacheFixture, "a damaged history starts again") {
  store().put(sample_binary(64));
  base::write_file(files_under(root / "history").at(0), "junk");
  CHECK(store().recent("rope").empty());
  store().put(sample_binary(128));
  CHECK(store().recent("rope") == std::vector{sample_binary(128).record});
}

}  // namespace oncejit::test
