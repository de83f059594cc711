#include "observe/reporter.hpp"

#include <cxxabi.h>

#include <nvtx3/nvToolsExt.h>

#include "base/text.hpp"
#include "observe/stderr_log.hpp"

namespace oncejit::observe {
namespace {

/// A fault in the host's callback must not fail the launch that it is told about.
template <class Call>
void shielded(std::string_view name, const Call& call) {
  try {
    call();
  } catch (const std::exception& error) {
    log_to_stderr(LogLevel::error, base::format("the {} callback threw: {}", name, error.what()));
  } catch (const abi::__forced_unwind&) {
    throw;  // the thread is being ended, as Python does to its threads at exit
  } catch (...) {
    log_to_stderr(LogLevel::error,
                  base::format("the {} callback threw something that is no std::exception", name));
  }
}

}  // namespace

Reporter::Reporter(const Options& options)
    : level_(options.log_level.value_or(LogLevel::warn)),
      callbacks_(std::make_shared<const Callbacks>(Callbacks{options.log_sink, options.on_event})) {}

std::shared_ptr<const Reporter::Callbacks> Reporter::callbacks() const {
  const std::scoped_lock lock(mutex_);
  return callbacks_;
}

void Reporter::log(LogLevel level, std::string_view line) const {
  if (level < level_) return;
  if (const auto host = callbacks(); host && host->log_sink) {
    shielded("log_sink", [&] { host->log_sink(level, line); });
  } else {
    log_to_stderr(level, line);
  }
}

void Reporter::report(LogLevel level, const Event& event) const {
  log(level, event.message);
  if (const auto host = callbacks(); host && host->on_event)
    shielded("on_event", [&] { host->on_event(event); });
}

void Reporter::detach() {
  const auto last_reference = callbacks();  // so that the host's destructors run outside the lock
  const std::scoped_lock lock(mutex_);
  callbacks_.reset();
}

ProfilerRange::ProfilerRange(const std::string& name) {
  {
    const base::NoFork no_fork;
    [[maybe_unused]] static const bool ready =
        (nvtxInitialize(nullptr), true);  // its own start is no atomic one
  }
  nvtxRangePushA(name.c_str());
}
ProfilerRange::~ProfilerRange() { nvtxRangePop(); }

}  // namespace oncejit::observe
