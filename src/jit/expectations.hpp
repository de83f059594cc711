#pragma once

#include <span>
#include <string_view>

#include <oncejit/binary.hpp>

#include "jit/source/declarations.hpp"

namespace oncejit::jit {

/// Throws `Errc::compile_failed` where the binary's listing lacks an instruction that `#pragma oncejit
/// expect` promises for the target. `label` names the template's file.
void check_expectations(std::span<const Expectation> expectations, const Target& target, bool arch_specific,
                        const Binary& binary, std::string_view label);

/// A warning for each target of `platform` that is expected of and not `known`. It is misspelt or newer than
/// the compiler, and only the template's author can tell which.
std::string unknown_expected_targets(std::span<const Expectation> expectations, Platform platform,
                                     std::span<const std::string> known, std::string_view label);

}  // namespace oncejit::jit
