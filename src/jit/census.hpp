// Tells the open `testing::Scope`s which specializations the process uses.
#pragma once

#include <atomic>

#include <oncejit/binary.hpp>

namespace oncejit::jit {

class Specialization;

inline std::atomic<bool> census_is_open{false};

/// `compiled` is the record of a compile that has just ended.
void add_to_census(const Specialization& specialization, const Record* compiled);

/// All that a hit pays outside a test is this load and branch.
inline void tell_census(const Specialization& specialization, const Record* compiled = nullptr) {
  if (census_is_open.load(std::memory_order_relaxed)) [[unlikely]]
    add_to_census(specialization, compiled);
}

}  // namespace oncejit::jit
