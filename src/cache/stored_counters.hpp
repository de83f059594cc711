// The counters of all processes that have used the folder.
#pragma once

#include <cstddef>
#include <string_view>

#include <oncejit/observe.hpp>

#include "cache/folder.hpp"

namespace oncejit::cache {

/// A file holds this many names. The counts of those not heard of for longest move to `other_templates`.
inline constexpr std::size_t max_counted_names = 256;
inline constexpr std::string_view other_templates = "(other)";

void add_stored_counters(const Folder& root, const CountersByTemplate& increase);
CountersByTemplate read_stored_counters(const Folder& root);
void zero_stored_counters(const Folder& root);

}  // namespace oncejit::cache
