#include <catch2/catch_test_macros.hpp>

#include <oncejit/observe.hpp>

namespace oncejit::test {

TEST_CASE("counters add, subtract and total field by field") {
  static_assert(sizeof(Counters) == (counter_fields.size() + reason_names.size()) * sizeof(std::uint64_t),
                "a counter is missing from counter_fields");
  const Counters first{.launches = 1, .load_ns = 2, .compiles_by_reason = {3, 0, 0, 0, 0, 0, 0, 0, 4}};
  const Counters second{.launches = 10, .compiles = 20, .compiles_by_reason = {30}};
  Counters sum = total({{"rope", first}, {"norm", second}});
  CHECK(sum == Counters{.launches = 11,
                        .compiles = 20,
                        .load_ns = 2,
                        .compiles_by_reason = {33, 0, 0, 0, 0, 0, 0, 0, 4}});
  CHECK((sum -= second) == first);
}

}  // namespace oncejit::test
