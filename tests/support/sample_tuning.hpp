#pragma once

#include <oncejit/tuning.hpp>

#include "jit/loaded_template.hpp"

namespace oncejit::test {

/// A result that no measurement made, in which `winner` beat the default on that GPU.
inline Tuning sample_tuning(const Kernel& winner, const std::string& device, const std::string& target,
                            std::int64_t created_seconds = 1000) {
  jit::LoadedTemplate& owner = winner.specialization().owner();
  const Settings& defaults = owner.untuned(winner.specialization()).settings();
  const Candidate timed{.status = Candidate::Status::timed, .times = {std::chrono::microseconds(5)}};
  Tuning tuning{owner.recipe().name(),
                owner.recipe().sources().hash(),
                owner.recipe().options().compiler_options,
                defaults,
                device,
                target,
                {"n=1"},
                {timed, timed},
                1,
                std::chrono::sys_seconds(std::chrono::seconds(created_seconds))};
  for (std::size_t i = 0; i < defaults.size(); ++i) {
    if (!winner.origin().parameters()[i].tunable) continue;
    tuning.candidates[0].values.push_back(defaults[i]);
    tuning.candidates[1].values.push_back(winner.settings()[i]);
  }
  tuning.candidates[1].speedup = 1.25;
  tuning.candidates[1].noise = 0.01;
  return tuning;
}

}  // namespace oncejit::test
