#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include <oncejit/binary.hpp>

namespace oncejit::cache {

/// The `compiler` of a known record whose entry came in a bundle. No change of compiler explains a miss of
/// it.
inline constexpr std::string_view any_compiler = "any";

/// Why `wanted` must be compiled, told against the nearest of `known` (oldest first): the one with the fewest
/// differences, and the newest of those. `read` gives a known entry, and is called at most once.
Explanation explain(const Record& wanted, std::span<const SourceFile> wanted_sources,
                    std::span<const Record> known,
                    const std::function<std::optional<Binary>(const Key&)>& read);

}  // namespace oncejit::cache
