#include <functional>

#include <oncejit/observe.hpp>

namespace oncejit {
namespace {

template <class Operation>
Counters& combine_counters(Counters& left, const Counters& right, Operation operation) {
  for (const auto& [name, field] : counter_fields) left.*field = operation(left.*field, right.*field);
  for (std::size_t i = 0; i < reason_names.size(); ++i)
    left.compiles_by_reason[i] = operation(left.compiles_by_reason[i], right.compiles_by_reason[i]);
  return left;
}

}  // namespace

Counters& Counters::operator+=(const Counters& other) { return combine_counters(*this, other, std::plus()); }
Counters& Counters::operator-=(const Counters& other) { return combine_counters(*this, other, std::minus()); }

Counters total(const CountersByTemplate& counters) {
  Counters sum;
  for (const auto& [name, each] : counters) sum += each;
  return sum;
}

}  // namespace oncejit
