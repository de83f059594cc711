#pragma once

#include <span>
#include <string_view>

#include <oncejit/binary.hpp>

#include "jit/source/declarations.hpp"

namespace oncejit::jit {

/// Throws `Errc::compile_failed` where the binary's listing lacks an instruction that `#pragma oncejit
/// expect` promises for the target. `label` names the template's file.
void check_expectations(std::span<const Expectation> expectations, const Target& target, const Binary& binary,
                        std::string_view label);

}  // namespace oncejit::jit
