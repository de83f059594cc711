#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/background.hpp"
#include "cache/disk_store.hpp"
#include "jit/deploy/recorder.hpp"
#include "jit/devices/runtime_choice.hpp"
#include "jit/fetcher.hpp"
#include "jit/loaded_template.hpp"
#include "jit/storm.hpp"
#include "observe/live_counters.hpp"
#include "observe/reporter.hpp"

namespace oncejit::jit {

/// These read a template from each of its three origins.
Recipe file_recipe(const std::filesystem::path& file, const TemplateOptions& options);
Recipe source_recipe(std::string_view name, std::string_view source, const TemplateOptions& options);
Recipe builtin_recipe(std::string_view name, const TemplateOptions& options);

/// What an `Engine` points to. It is never destroyed, so handles stay valid, also while the process exits.
class EngineState {
 public:
  static EngineState& create(const Options& options);

  /// Ends background work, saves the counters and lets go of callbacks and binaries. Kernels keep working.
  void close();
  /// Ends every engine's background work, and saves its counters and its record.
  static void wind_down_all();

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const observe::Reporter& reporter() const { return reporter_; }
  cache::DiskStore& disk() { return disk_; }
  Recorder& recorder() { return recorder_; }
  Fetcher& fetcher() { return fetcher_; }
  Winners& winners() { return winners_; }
  base::Background& background() { return background_; }

  /// Loading the same files again gives the same template.
  LoadedTemplate& add(Recipe&& recipe);
  /// The same for a template that a manifest names, which is no part of a storm.
  LoadedTemplate& add_declared(Recipe&& recipe);

  std::vector<DeviceInfo> devices() { return runtimes_.devices(); }
  Context& context(const Device& device, Stream stream) { return runtimes_.context(device, stream); }
  [[nodiscard]] bool emulated() const { return runtimes_.emulated(); }

  /// Runs slow work that the caller waits for. Never call it inside a `NoFork`.
  void run_blocking(const std::function<void()>& work) const {
    options_.run_blocking ? options_.run_blocking(work) : work();
  }

  [[nodiscard]] CountersByTemplate counters() const;
  /// Adds what has been counted since the last call to the cache folder's totals.
  void save_counters();

 private:
  explicit EngineState(const Options& options);
  void wind_down();
  CountersByTemplate take_unsaved_counters();

  Options options_;  // without the callbacks that `reporter_` holds
  observe::Reporter reporter_;
  cache::DiskStore disk_;
  base::Background background_;
  Winners winners_{*this};
  Fetcher fetcher_;
  Recorder recorder_{options_.record.value_or(""), reporter_};
  RuntimeChoice runtimes_{options_.emulate.value_or(0)};

  mutable base::Mutex mutex_;  // guards all below
  std::map<Hash, LoadedTemplate> templates_;
  StormDetector storms_{options_.strict == true};
  std::map<std::string, observe::LiveCounters> counters_;
  CountersByTemplate saved_counters_;
};

}  // namespace oncejit::jit
