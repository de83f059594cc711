#include <algorithm>

#include <oncejit/target.hpp>

#include "base/text.hpp"

namespace oncejit {
namespace {

/// Whether `name` is `prefix`, then `least` to `most` characters of `alphabet`.
bool spelt(std::string_view name, std::string_view prefix, std::string_view alphabet, std::size_t least,
           std::size_t most) {
  return name.starts_with(prefix) && name.size() >= prefix.size() + least &&
         name.size() <= prefix.size() + most &&
         name.find_first_not_of(alphabet, prefix.size()) == std::string_view::npos;
}

Platform platform_of(std::string_view name) {
  const auto without_suffix =
      name.substr(0, name.size() - (name.ends_with('a') || name.ends_with('f') ? 1 : 0));
  if (spelt(without_suffix, "sm_", "0123456789", 2, 3)) return Platform::cuda;
  if (spelt(name, "gfx", "0123456789abcdef", 3, 4)) return Platform::hip;
  if (name == "emu32" || name == "emu64") return Platform::host;
  base::fail(
      Errc::invalid_argument,
      "unknown target '{}'; name an NVIDIA architecture (sm_80, sm_90, sm_100, sm_120, ...), an AMD one "
      "(gfx90a, gfx942, gfx1100, ...), emu32 or emu64",
      name);
}

}  // namespace

Target::Target(std::string_view name)
    : name_(name.starts_with("gfx") ? name.substr(0, name.find(':')) : name), platform_(platform_of(name_)) {}

}  // namespace oncejit
