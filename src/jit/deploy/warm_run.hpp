#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <future>
#include <memory>
#include <vector>

#include <oncejit/manifest.hpp>

#include "base/fork.hpp"

namespace oncejit::jit {

class EngineState;

/// What a `Warming` points to.
struct WarmingState {
  std::shared_future<WarmReport> report;
  std::atomic<bool> cancelled{false};
  std::atomic<bool> finished{false};
  std::uint64_t generation = base::fork_generation();
};

struct WarmTask {
  WarmItem item;
  Specialization* specialization = nullptr;  // null for an item that failed as it was planned
};

/// One warm-up. Only its workers own it, and the report is made when the last of them lets go. So a run whose
/// jobs were dropped, with the engine or at exit, ends as any other does.
class WarmRun {
 public:
  /// Works on the calling thread and on others of its own, and returns at the end.
  static WarmReport run(EngineState& engine, std::vector<WarmTask> tasks, const WarmOptions& options);
  static Warming start(EngineState& engine, std::vector<WarmTask> tasks, const WarmOptions& options);

  WarmRun(EngineState& engine, std::vector<WarmTask> tasks, const WarmOptions& options);
  ~WarmRun();
  WarmRun(const WarmRun&) = delete;
  WarmRun& operator=(const WarmRun&) = delete;

 private:
  static void queue_next(const std::shared_ptr<WarmRun>& run);
  /// Does one item. False where there is none left.
  bool step();
  void announce(const WarmItem& item);
  WarmReport make_report();

  EngineState& engine_;
  std::vector<WarmTask> tasks_;
  std::vector<Digest> digests_;
  std::size_t workers_;
  decltype(WarmOptions::progress) progress_;
  std::promise<WarmReport> promise_;
  std::shared_ptr<WarmingState> state_ = std::make_shared<WarmingState>();
  std::atomic<std::size_t> next_{0};

  base::Mutex mutex_;  // guards the two below, and is never held while `progress_` runs
  std::deque<const WarmItem*> unannounced_;
  bool announcing_ = false;  // the thread that sets it has the two below to itself
  std::size_t announced_ = 0;
  std::exception_ptr progress_failure_;
};

}  // namespace oncejit::jit
