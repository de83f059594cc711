#include "jit/deploy/warm_run.hpp"

#include <algorithm>
#include <thread>

#include "base/text.hpp"
#include "jit/engine_state.hpp"

namespace oncejit {
namespace jit {

WarmRun::WarmRun(EngineState& engine, std::vector<WarmTask> tasks, const WarmOptions& options)
    : engine_(engine),
      tasks_(std::move(tasks)),
      digests_(tasks_.size()),
      workers_(std::min<std::size_t>(tasks_.size(), options.jobs != 0 ? options.jobs : base::usable_cores())),
      progress_(options.progress) {
  state_->report = promise_.get_future().share();
}

WarmReport WarmRun::run(EngineState& engine, std::vector<WarmTask> tasks, const WarmOptions& options) {
  auto run = std::make_unique<WarmRun>(engine, std::move(tasks), options);
  const Warming warming(run->state_);
  const auto work = [&] {
    while (run->step()) {
    }
  };
  std::vector<std::jthread> others;
  try {
    while (others.size() + 1 < run->workers_) others.emplace_back(work);
  } catch (const std::system_error& error) {
    engine.reporter().log(LogLevel::warn,
                          base::format("warming on only {} threads: {}", others.size() + 1, error.what()));
  }
  work();
  others.clear();
  run.reset();
  return warming.wait();
}

Warming WarmRun::start(EngineState& engine, std::vector<WarmTask> tasks, const WarmOptions& options) {
  const auto run = std::make_shared<WarmRun>(engine, std::move(tasks), options);
  for (std::size_t i = 0; i < run->workers_; ++i) queue_next(run);
  return Warming(run->state_);
}

// One item to a job, so that a kernel which is wanted now does not queue behind the whole warm-up.
void WarmRun::queue_next(const std::shared_ptr<WarmRun>& run) {
  run->engine_.background().submit([run] {
    if (run->step()) queue_next(run);
  });
}

bool WarmRun::step() {
  if (state_->cancelled) return false;
  const std::size_t index = next_++;
  if (index >= tasks_.size()) return false;
  auto& [item, specialization] = tasks_[index];
  if (specialization != nullptr) {
    const observe::Stopwatch fetching;
    try {
      Fetcher& fetcher = specialization->owner().engine().fetcher();
      const Fetched fetched = fetcher.prefetch(*specialization, Target(item.target));
      item.outcome = fetched.outcome;
      item.key = fetched.binary->record.request.key();
      item.why = fetched.binary->record.why;
      digests_[index] = fetched.binary->record.request.digest();
    } catch (const Error& error) {
      item.failure = error;
    } catch (const std::exception& error) {
      item.failure = Error(Errc::unavailable, base::format("{}: {}", item.label(), error.what()));
    }
    item.duration = fetching.elapsed();
  }
  if (progress_) announce(item);
  return true;
}

// No thread waits for the callback: one that calls `exit` or `fork` would then wait for that thread in turn.
void WarmRun::announce(const WarmItem& item) {
  std::unique_lock lock(mutex_);
  unannounced_.push_back(&item);
  if (std::exchange(announcing_, true)) return;
  while (!unannounced_.empty() && !progress_failure_) {
    const WarmItem& next = *unannounced_.front();
    unannounced_.pop_front();
    lock.unlock();
    try {
      progress_(next, ++announced_, tasks_.size());
    } catch (...) {
      progress_failure_ = std::current_exception();
      state_->cancelled = true;
    }
    lock.lock();
  }
  announcing_ = false;
}

WarmReport WarmRun::make_report() {
  if (progress_failure_) std::rethrow_exception(progress_failure_);
  WarmReport report;
  for (std::size_t i = 0; i < tasks_.size(); ++i) {
    WarmItem& item = report.items.emplace_back(std::move(tasks_[i].item));
    if (item.failure) continue;
    if (i >= next_) {
      item.failure = Error(Errc::unavailable,
                           base::format("{}: the warm-up was cancelled, or got no thread", item.label()));
    } else if (cache::DiskStore& disk = tasks_[i].specialization->owner().engine().disk();
               !disk.peek(item.key) && !disk.find_bundled(digests_[i]).binary) {
      ++report.not_stored;
    }
  }
  return report;
}

WarmRun::~WarmRun() {
  if (state_->generation != base::fork_generation()) return;
  progress_ = nullptr;  // what it holds is gone by the time that `wait` returns
  try {
    WarmReport report = make_report();
    const base::NoFork no_fork;
    promise_.set_value(std::move(report));
    state_->finished = true;
  } catch (...) {
    promise_.set_exception(std::current_exception());
  }
}

}  // namespace jit

bool Warming::done() const {
  return state_->generation != base::fork_generation() ||
         state_->report.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

WarmReport Warming::wait() const {
  if (state_->generation != base::fork_generation() && !state_->finished) {
    throw Error(Errc::unavailable,
                "the warm-up belongs to the process that forked this one; wait for it before the fork, or "
                "warm again here");
  }
  return std::shared_future(state_->report).get();
}

void Warming::cancel() const { state_->cancelled = true; }

std::string WarmItem::label() const {
  if (target.empty()) return jit::describe(name, settings);
  return jit::describe(
      {.name = name, .request = {.parameters = settings, .options = options, .target = target}});
}

std::size_t WarmReport::count(Outcome outcome) const {
  return std::ranges::count_if(
      items, [&](const WarmItem& item) { return !item.failure && item.outcome == outcome; });
}

std::size_t WarmReport::failures() const {
  return std::ranges::count_if(items, [](const WarmItem& item) { return item.failure.has_value(); });
}

}  // namespace oncejit
