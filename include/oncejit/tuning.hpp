// Choosing the values of `tunable` parameters by measurement. See docs/tuning.md.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/kernel.hpp>

namespace oncejit {

/// One choice of values for the tunable parameters, and how it fared.
struct Candidate {
  /// The numbers are stored, so new ones go at the end.
  enum class Status : std::uint8_t {
    timed,
    checked,  // its results are right, and it ran on the emulator, which gives no times
    wrong,    // its results differ from the default's
    failed,   // it did not compile or launch
  };

  Settings values;
  Status status = Status::checked;
  std::string problem;                          // what kept it from winning, other than its speedup
  std::vector<std::chrono::nanoseconds> times;  // of one launch, for each trial
  double speedup = 1;                           // over the default: the trials' geometric mean
  double noise = 0;                             // how far chance could have moved it: 0.01 is 1%

  bool operator==(const Candidate&) const = default;
};

inline constexpr std::array<std::string_view, 4> candidate_status_names{"timed", "checked", "wrong",
                                                                        "failed"};
constexpr std::string_view name_of(Candidate::Status status) {
  return candidate_status_names[static_cast<std::size_t>(status)];
}

/// The result of tuning one specialization on one GPU model.
struct ONCEJIT_API Tuning {
  std::string name;  // the template's
  Hash sources;
  std::vector<std::string> options;  // the compiler's
  Settings settings;                 // of every parameter, the tunable ones at their defaults
  std::string device;                // the model's name
  std::string target;
  std::vector<std::string> trials;    // their labels
  std::vector<Candidate> candidates;  // the default first
  std::uint32_t winner = 0;
  std::chrono::sys_seconds created;

  /// `settings`, with the winner's values.
  [[nodiscard]] Settings winning_settings() const;
  /// The settings that are not tunable.
  [[nodiscard]] Settings fixed_settings() const;
  bool operator==(const Tuning&) const = default;
};

/// Gives a trial its device memory. Tuning touches no other, and compares all of it between candidates.
class ONCEJIT_API Scratch {
 public:
  Scratch() = default;
  virtual ~Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// For inputs and outputs alike. It holds seeded values: floats from -1 to 1, or integers that are 0 or 1.
  virtual const Buffer& buffer(DType dtype, std::size_t count) = 0;
  /// For what must make sense, such as indices.
  virtual const Buffer& upload(DType dtype, std::span<const std::byte> bytes) = 0;

  template <std::ranges::contiguous_range Range>
    requires std::is_arithmetic_v<std::ranges::range_value_t<Range>>
  const Buffer& upload(const Range& values) {
    return upload(*detail::dtype_of<std::ranges::range_value_t<Range>>(), std::as_bytes(std::span(values)));
  }
};

/// One shape to measure on.
struct Trial {
  /// Queues a candidate on the current device's default stream.
  using Launcher = std::function<void(const Kernel& candidate)>;

  std::string label;
  /// Takes its buffers from `scratch`, which outlives the launcher. It is called several times, for as many
  /// copies of them.
  std::function<Launcher(Scratch& scratch)> set_up;
};

struct TuneOptions {
  /// Searches only these values of the parameters that it names. The default always takes part.
  Settings only;
  /// Compiles at a time; 0 is one for each core.
  unsigned jobs = 0;
  /// How often each candidate is timed on each trial; at least 5.
  unsigned rounds = 15;
  /// How far a float may lie from the default's, as a share of the default's value plus its buffer's mean
  /// magnitude. By default a few roundings of its dtype. Integers must be equal.
  std::optional<double> tolerance;
  /// Launches go round copies of a trial's buffers that fill this many bytes, so that no cache holds them.
  std::size_t working_set = std::size_t{512} << 20U;
  /// Called after each compile and each round, never from two threads at once. If it throws, tuning ends,
  /// stores nothing and throws the same.
  std::function<void(std::string_view step, std::size_t done, std::size_t total)> progress;
  /// Read in place of `time_on`, whenever the device is idle. The emulator is timed only by such a clock.
  std::function<std::chrono::nanoseconds()> clock;
};

/// A spread of shapes, from one token to a training batch, for a specialization of a built-in template.
ONCEJIT_API std::vector<Trial> builtin_trials(const Kernel& kernel);

}  // namespace oncejit
