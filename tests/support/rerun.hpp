#pragma once

#include <optional>

#include "base/process.hpp"

namespace oncejit::test {

/// Runs the current test again in a new process with these variables, checks that it passes there and gives
/// what it wrote. In that process it gives nothing, and the test goes on to its body.
std::optional<base::Finished> rerun_in_new_process(decltype(base::Command::environment) environment = {});

}  // namespace oncejit::test
