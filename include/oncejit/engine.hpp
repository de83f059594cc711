#pragma once

#include <filesystem>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/device.hpp>
#include <oncejit/kernel.hpp>
#include <oncejit/manifest.hpp>
#include <oncejit/options.hpp>
#include <oncejit/tuning.hpp>

namespace oncejit {

namespace jit {
class EngineState;
}

struct CompilerInfo {
  std::string description;  // `NVRTC 13.0 (build 65be0db3)`
  std::filesystem::path file;
};

/// Loads templates and keeps their binaries. Every member may be called from any thread.
///
/// Make one and keep it. What an engine has loaded stays until the process ends, because a captured graph or
/// another thread may still use it; destroying the engine only ends its background work and its callbacks.
class ONCEJIT_API Engine {
 public:
  explicit Engine(const Options& options = {});
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Reads a template and every header it includes. Its name is the file's, less the extension.
  Template load(const std::filesystem::path& file, const TemplateOptions& options = {});
  /// The same for a template held in a string.
  Template load_source(std::string_view name, std::string_view source, const TemplateOptions& options = {});
  /// One of the templates that ship in the library.
  Template builtin(std::string_view name, const TemplateOptions& options = {});
  static std::vector<std::string> builtins();

  /// The platform's compiler, without loading it. Where there is none, the error says what to install.
  [[nodiscard]] CompilerInfo compiler(Platform platform) const;

  /// The devices that this engine can launch on; none where there is no driver or no GPU.
  [[nodiscard]] std::vector<DeviceInfo> devices() const;
  /// One device. Where there is none, the error says why.
  [[nodiscard]] const DeviceInfo& device(Device device = {}, Stream stream = nullptr) const;
  /// Waits for the stream's work, and throws if a kernel in it failed.
  void synchronize(Device device = {}, Stream stream = nullptr) const;

  [[nodiscard]] Buffer allocate(DType dtype, std::size_t count, Device device = {}) const;
  template <std::ranges::contiguous_range Range>
    requires std::is_arithmetic_v<std::ranges::range_value_t<Range>>
  [[nodiscard]] Buffer upload(const Range& values, Device device = {}) const {
    Buffer buffer =
        allocate(*detail::dtype_of<std::ranges::range_value_t<Range>>(), std::size(values), device);
    buffer.write(std::as_bytes(std::span(values)));
    return buffer;
  }

  /// The specializations that have been launched, prepared or compiled so far. Warming is not a use.
  [[nodiscard]] Manifest manifest() const;
  /// Gets every binary through the cache, in parallel and with no GPU. A failure is told in the report and
  /// does not stop the rest. For a template's whole domain, give its `specializations()`.
  WarmReport warm(const Manifest& manifest, const WarmOptions& options = {});
  WarmReport warm(std::span<const Kernel> kernels, const WarmOptions& options = {});
  /// The same, but it returns once the templates have been read.
  Warming warm_in_background(const Manifest& manifest, const WarmOptions& options = {});
  Warming warm_in_background(std::span<const Kernel> kernels, const WarmOptions& options = {});
  /// From now on, a request that would compile is an `Errc::frozen` error. The binaries of unpacked bundles
  /// are read into memory, so that nothing which happens to the cache folder takes them away.
  void freeze();
  /// Also verifies and holds the manifest's binaries for `targets`: by default those of this engine's
  /// devices, else the manifest's. The error names every missing one, and the engine is frozen all the same.
  void freeze(const Manifest& manifest, const std::vector<Target>& targets = {});

  /// Tries every value of `kernel`'s tunable parameters on the trials, and stores the one winner for this GPU
  /// model. This engine's `specialize` gives it from now on, and so does that of any engine that starts
  /// later.
  Tuning tune(const Kernel& kernel, std::span<const Trial> trials, const TuneOptions& options = {});

  [[nodiscard]] Counters counters() const { return total(counters_by_template()); }
  [[nodiscard]] CountersByTemplate counters_by_template() const;

  /// The options in force, with every optional field set.
  [[nodiscard]] const Options& options() const;

 private:
  jit::EngineState* state_;
};

}  // namespace oncejit
