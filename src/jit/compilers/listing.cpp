#include "jit/compilers/listing.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace oncejit::jit {
namespace {

/// The function that a line opens, if it opens one. PTX has labels inside functions too.
std::optional<std::string_view> function_opened_by(std::string_view line, Platform platform) {
  if (platform != Platform::cuda) {
    return line.ends_with(':') ? std::optional(line.substr(0, line.size() - 1)) : std::nullopt;
  }
  if (!line.starts_with('.')) return std::nullopt;
  const auto words = base::split(line, " \t(");
  if (const auto entry = std::ranges::find(words, ".entry"); words.end() - entry > 1) return entry[1];
  if (std::ranges::find(words, ".func") != words.end()) return "";
  return std::nullopt;
}

/// The products themselves, without the loads and fences that share their families' names.
bool multiplies_matrices(std::string_view name) {
  constexpr std::array families{"mma.",   "wmma.mma", "wgmma.mma", "tcgen05.mma",
                                "v_mfma", "v_smfmac", "v_wmma",    "v_swmmac"};
  return std::ranges::any_of(families, [&](const char* family) { return name.starts_with(family); });
}

}  // namespace

std::vector<Instruction> instructions_in(std::string_view listing, Platform platform) {
  std::vector<Instruction> found;
  std::string_view function;
  for (auto line : base::split(listing, "\n")) {
    line = base::trim(line.substr(0, line.find("//")));
    function = function_opened_by(line, platform).value_or(function);
    for (const auto statement : base::split(line, ";{}")) {
      const auto words = base::split(statement, " \t");
      const auto name = std::ranges::find_if(words, [](std::string_view word) {
        return !word.starts_with('@') && !word.ends_with(':');  // a predicate, a label
      });
      if (name != words.end()) found.push_back({function, *name});
    }
  }
  return found;
}

void count_matrix_instructions(std::string_view listing, Platform platform,
                               std::span<EntryPoint> entry_points) {
  const auto instructions = instructions_in(listing, platform);
  for (auto& entry : entry_points) {
    entry.resources.emplace_back("matrix_instructions",
                                 std::ranges::count_if(instructions, [&](const Instruction& each) {
                                   return each.function == entry.symbol && multiplies_matrices(each.name);
                                 }));
  }
}

}  // namespace oncejit::jit
