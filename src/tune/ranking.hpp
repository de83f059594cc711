#pragma once

#include <vector>

#include <oncejit/tuning.hpp>

namespace oncejit::tune {

/// One candidate's nanoseconds for a launch, by trial and then by round.
using Samples = std::vector<std::vector<double>>;

/// Fills in the figures of each timed candidate from its samples, and names the winner: the quickest of those
/// that beat the default by more than the noise and lose clearly on no trial. Otherwise the default stays.
void rank(Tuning& tuning, const std::vector<Samples>& samples);

}  // namespace oncejit::tune
