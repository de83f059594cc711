#include "cache/stored_counters.hpp"

#include "cache/cache_fixture.hpp"
#include "cache/encoding.hpp"

namespace oncejit::test {

TEST_CASE_METHOD(CacheFixture, "every counter adds up across processes, and can be zeroed") {
  Counters each;
  std::uint64_t next = 0;
  for (const auto& [name, field] : counter_fields) each.*field = ++next;
  for (auto& count : each.compiles_by_reason) count = ++next;

  std::deque<Forked> processes;
  for (int process = 0; process < 8; ++process) {
    processes.emplace_back([&] {
      for (int round = 0; round < 20; ++round)
        store().add_counters({{"rope", each}, {"a\n\"name\"", {.launches = 1}}});
      return "done";
    });
  }
  for (auto& process : processes) CHECK(process.result() == "done");

  Counters expected = each;
  for (const auto& [name, field] : counter_fields) expected.*field *= 160;
  for (auto& count : expected.compiles_by_reason) count *= 160;
  CHECK(inspector().stats().counters ==
        CountersByTemplate{{"rope", expected}, {"a\n\"name\"", {.launches = 160}}});
  CHECK(files_under(root / "counters").size() <= 32);
  CHECK(files_under(root / "work").empty());

  inspector().zero_counters();
  CHECK(inspector().stats().counters.empty());
}

TEST_CASE_METHOD(CacheFixture, "a process stopped while it counts holds up no other") {
  const auto stopped =
      cache::HeldFile::try_lock(cache::work_folder(cache::make_root(dir, false)), "counters-00");
  store().add_counters({{"rope", {.compiles = 1}}});
  CHECK(files_under(root / "counters") == std::vector{root / "counters" / "01"});
  CHECK(inspector().stats().counters.at("rope").compiles == 1);
}

TEST_CASE_METHOD(CacheFixture, "counters keep a bounded number of names, those in use, and the whole sum") {
  for (int run = 0; run < 10; ++run) {
    CountersByTemplate increase{{"rope", {.compiles = 1}}};
    for (int step = 0; step < 99; ++step) increase["step " + std::to_string(run * 100 + step)].compiles = 1;
    store().add_counters(increase);
  }
  const auto counters = inspector().stats().counters;
  CHECK(counters.size() == cache::max_counted_names);
  CHECK(counters.at("rope").compiles == 10);
  CHECK(total(counters).compiles == 1000);
}

TEST_CASE_METHOD(CacheFixture,
                 "a counter of a later release is carried along, and damaged counts start again") {
  const auto slot = [](std::uint64_t compiles) {
    const std::vector<std::pair<std::string, std::uint64_t>> counts{{"later_hits", 7},
                                                                    {"compiles", compiles}};
    return cache::make_frame("OJCOUNTS",
                             cache::Writer::encode(std::vector{std::pair{std::string("rope"), counts}}));
  };
  store().add_counters({{"rope", {.compiles = 1}}});
  base::write_file(root / "counters" / "00", slot(2));
  store().add_counters({{"rope", {.compiles = 1}}});
  CHECK(contents_of(root / "counters" / "00") == slot(3));

  base::write_file(root / "counters" / "00", slot(2).substr(0, 30));
  store().add_counters({{"rope", {.compiles = 1}}});
  CHECK(inspector().stats().counters.at("rope").compiles == 1);
}

TEST_CASE_METHOD(CacheFixture, "adding no counts does not make the folder") {
  store().add_counters({{"rope", {}}});
  CHECK_FALSE(exists(dir));
}

}  // namespace oncejit::test
