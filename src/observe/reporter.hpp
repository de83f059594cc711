#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <oncejit/options.hpp>

#include "base/fork.hpp"

namespace oncejit::observe {

/// Tells the host what happened, by log line and by callback. Never call it inside a `NoFork`: the host's
/// code may wait for a thread that is forking.
class Reporter {
 public:
  /// `options` are resolved.
  explicit Reporter(const Options& options);

  void log(LogLevel level, std::string_view line) const;
  /// Logs the event's message and hands the event to the callback.
  void report(LogLevel level, const Event& event) const;

  /// Lets go of the host's callbacks. Later lines go to standard error.
  void detach();

 private:
  struct Callbacks {
    decltype(Options::log_sink) log_sink;
    decltype(Options::on_event) on_event;
  };
  [[nodiscard]] std::shared_ptr<const Callbacks> callbacks() const;

  LogLevel level_;
  mutable base::Mutex mutex_;  // guards the pointer below, and is never held while a callback runs
  std::shared_ptr<const Callbacks> callbacks_;
};

/// A named span on the calling thread's timeline in Nsight Systems and other NVTX tools.
class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name);
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace oncejit::observe
