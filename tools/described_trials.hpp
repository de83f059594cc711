#pragma once

#include <vector>

#include <oncejit/tuning.hpp>

#include "commands.hpp"

namespace oncejit::cli {

/// A trial for each `--shape`, which launches as `--grid`, `--block` and `--arg` say. It compiles `kernel`,
/// to learn the types of its parameters.
std::vector<Trial> described_trials(const Kernel& kernel, const TuneArguments& arguments);

}  // namespace oncejit::cli
