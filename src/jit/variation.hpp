// Shows a person where near-identical recipes differ.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jit/recipe.hpp"

namespace oncejit::jit {

/// Takes a number, a word or one other character off the front of `text`. Empty at the end.
std::string_view take_token(std::string_view& text);

/// `tile_#x#` for `tile_16x8`, and `#` for a number or a hexadecimal hash. A type such as `f16` stays.
std::string without_numbers(std::string_view token);

/// The first few places in the names, options and files, as in "option: `-DSEQ=<?>` where <?> is 16, 17".
std::vector<std::string> variation(std::span<const Recipe* const> recipes);

}  // namespace oncejit::jit
