#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <oncejit/binary.hpp>
#include <oncejit/device.hpp>
#include <oncejit/observe.hpp>
#include <oncejit/setting.hpp>

namespace oncejit {

class Template;
struct Tuning;

namespace jit {
class LoadedTemplate;
class Specialization;
}  // namespace jit

/// Where a request found its binary, the nearest first.
enum class Outcome : std::uint8_t { memory, disk, remote, compiled };

constexpr std::string_view name_of(Outcome outcome) {
  constexpr std::array<std::string_view, 4> names{"memory", "disk", "remote", "compiled"};
  return names[static_cast<std::size_t>(outcome)];
}

struct Fetched {
  std::shared_ptr<const Binary> binary;
  Outcome outcome = Outcome::memory;
};

/// One entry point of one specialization, for any device and any shape. It is a plain handle: cheap to copy,
/// safe to share among threads and valid until the process ends.
class ONCEJIT_API Kernel {
 public:
  explicit Kernel(jit::Specialization& specialization, std::size_t entry = 0)
      : specialization_(&specialization), entry_(entry) {}

  /// Checks the arguments against the kernel's parameters and queues it. The first launch on a device does
  /// what `prepare` does.
  template <class... Arguments>
  void launch(const Launch& launch, const Arguments&... arguments) const {
    const std::array<Argument, sizeof...(Arguments)> list{Argument(arguments)...};
    launch_with(launch, list);
  }
  void launch_with(const Launch& launch, std::span<const Argument> arguments) const;

  /// Gets the binary for the device, from the cache or the compiler, and loads it.
  void prepare(Device device = {}, Stream stream = nullptr) const;

  /// Like `prepare`, but never waits for the compiler: it returns false while a background thread gets the
  /// binary. Once that has failed, it throws the failure.
  [[nodiscard]] bool try_prepare(Device device = {}, Stream stream = nullptr) const;

  /// Gets the binary for any target through the cache. This needs no GPU.
  Fetched compile(const Target& target) const;

  /// The device that a launch with these would run on, to size a grid by.
  [[nodiscard]] const DeviceInfo& device(Device device = {}, Stream stream = nullptr) const;

  /// Another entry point of the same module. `specialize` gives the first one declared.
  [[nodiscard]] Kernel entry(Name name) const;

  /// The value of every parameter, defaults included, in the order of the declarations.
  [[nodiscard]] const Settings& settings() const;
  /// An integer parameter's value, such as a block size that was left at its default.
  [[nodiscard]] std::int64_t integer(Name parameter) const;

  /// The template that it came from.
  [[nodiscard]] Template origin() const;

  /// For the library's own use.
  [[nodiscard]] jit::Specialization& specialization() const { return *specialization_; }

  bool operator==(const Kernel&) const = default;

 private:
  jit::Specialization* specialization_;
  std::size_t entry_;
};

/// A `#pragma oncejit specialize` declaration.
struct Parameter {
  std::string name;
  std::vector<std::string> values;
  bool tunable = false;  // may be left out, and then takes its first value
  int line = 0;
};

struct TemplateOptions {
  std::vector<std::filesystem::path> include_dirs;
  /// Such as `-DNAME=VALUE` and `--use_fast_math`, spelt as for NVRTC whichever compiler runs.
  std::vector<std::string> compiler_options;

  bool operator==(const TemplateOptions&) const = default;
};

/// A kernel template, as its files stood when it was loaded. A plain handle, like `Kernel`.
class ONCEJIT_API Template {
 public:
  explicit Template(jit::LoadedTemplate& loaded) : loaded_(&loaded) {}

  /// Picks a specialization; nothing is compiled yet. Every parameter that is not `tunable` needs a value.
  /// Where all the tunable ones are left out, they take the values that won when this GPU model was tuned.
  /// Only such a winner's binary is got at once, since the default must take its place if it cannot be had.
  [[nodiscard]] Kernel specialize(std::initializer_list<Setting> settings = {}) const {
    return specialize(std::span(settings.begin(), settings.size()));
  }
  [[nodiscard]] Kernel specialize(std::span<const Setting> settings) const;
  /// The same from text, as a command line or a manifest gives it.
  [[nodiscard]] Kernel specialize_text(const Settings& settings) const;

  /// Whether the parameter's domain holds the value.
  [[nodiscard]] bool allows(const Setting& setting) const;

  /// Every specialization that agrees with `fixed`. A parameter that is left out takes each of its values,
  /// a tunable one only its default. A name given several times takes each value given.
  [[nodiscard]] std::vector<Kernel> specializations(const Settings& fixed = {}) const;

  /// The device that a launch with these would run on, to size a grid or a workspace by.
  [[nodiscard]] const DeviceInfo& device(Device device = {}, Stream stream = nullptr) const;

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::vector<Parameter>& parameters() const;
  [[nodiscard]] const std::vector<std::string>& entry_points() const;
  /// The most binaries that this template can ever need for one target.
  [[nodiscard]] std::uint64_t bound() const;
  /// The counts of every template of this name in the engine.
  [[nodiscard]] Counters counters() const;

  /// Whether a result was measured with this text and these options. Any other is set aside.
  [[nodiscard]] bool matches(const Tuning& tuning) const;

  bool operator==(const Template&) const = default;

 private:
  jit::LoadedTemplate* loaded_;
};

}  // namespace oncejit
