// A candidate is compared with the default round by round, so that a clock or a temperature that drifts
// cancels out. Medians keep a round that something else disturbed from counting.
#include "tune/ranking.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace oncejit::tune {
namespace {

/// Generous, because the best of many candidates is picked, and the error is itself an estimate.
constexpr double standard_errors = 4;
/// Where a binary lies in memory moves its time by about this much, in every round alike.
constexpr double least_noise = 0.01;
/// One winner serves every shape, so none may pay more than this for the others' gain.
constexpr double most_loss = 0.05;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// The logarithm of a speedup.
struct Gain {
  double value = 0;
  double error = 0;
};

Gain gain_over(const std::vector<double>& usual, const std::vector<double>& rounds) {
  std::vector<double> gains(rounds.size());
  std::ranges::transform(usual, rounds, gains.begin(),
                         [](double before, double after) { return std::log(before / after); });
  const double middle = median(gains);
  for (double& gain : gains) gain = std::abs(gain - middle);
  // For normal noise: the median deviation to a standard one, and a mean's error to a median's.
  return {middle, 1.4826 * 1.2533 * median(gains) / std::sqrt(static_cast<double>(gains.size()))};
}

}  // namespace

void rank(Tuning& tuning, const std::vector<Samples>& samples) {
  const auto trials = static_cast<double>(tuning.trials.size());
  tuning.winner = 0;
  for (std::uint32_t index = 0; index < tuning.candidates.size(); ++index) {
    Candidate& candidate = tuning.candidates[index];
    if (candidate.status != Candidate::Status::timed) continue;
    Gain mean;
    for (std::size_t trial = 0; trial < tuning.trials.size(); ++trial) {
      candidate.times.emplace_back(std::llround(median(samples[index][trial])));
      const Gain gain = gain_over(samples[0][trial], samples[index][trial]);
      mean = {mean.value + (gain.value / trials), std::hypot(mean.error, gain.error / trials)};
      if (candidate.problem.empty() && -gain.value - (standard_errors * gain.error) > std::log1p(most_loss))
        candidate.problem =
            base::format("{:.0f}% slower on {}", 100 * std::expm1(-gain.value), tuning.trials[trial]);
    }
    candidate.speedup = std::exp(mean.value);
    candidate.noise = index == 0 ? 0 : std::max(least_noise, std::expm1(standard_errors * mean.error));
    if (candidate.problem.empty() && candidate.speedup > 1 + candidate.noise &&
        candidate.speedup > tuning.candidates[tuning.winner].speedup)
      tuning.winner = index;
  }
}

}  // namespace oncejit::tune
