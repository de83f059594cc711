#include "base/background.hpp"

#include <sched.h>

#include <system_error>
#include <thread>
#include <utility>

namespace oncejit::base {
namespace {
thread_local Background* own_background = nullptr;
}

void Background::forget_the_parents_work() {
  if (std::exchange(generation_, fork_generation()) == fork_generation()) return;
  threads_ = 0;
  jobs_.clear();
}

bool Background::submit(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  forget_the_parents_work();
  if (stopped_) return false;
  if (threads_ < usable_cores()) {
    try {
      std::thread(&Background::work, this).detach();
      ++threads_;
    } catch (const std::system_error&) {  // a limit on threads, as containers have
      if (threads_ == 0) return false;
    }
  }
  jobs_.push_back(std::move(job));
  return true;
}

void Background::work() {
  own_background = this;
  while (true) {
    std::function<void()> job;
    {
      const std::scoped_lock lock(mutex_);
      if (jobs_.empty()) {
        --threads_;
        return;
      }
      job = std::move(jobs_.front());
      jobs_.pop_front();
    }
    job();
  }
}

void Background::stop() {
  std::deque<std::function<void()>> dropped;  // destroyed outside the lock: a job may hold the host's objects
  const unsigned own_share = own_background == this ? 1 : 0;  // a job's callback may call exit()
  while (true) {
    {
      const std::scoped_lock lock(mutex_);
      forget_the_parents_work();
      if (!std::exchange(stopped_, true)) dropped.swap(jobs_);
      if (threads_ == own_share) return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool Background::job_is_cancelled() {
  if (own_background == nullptr) return false;
  const std::scoped_lock lock(own_background->mutex_);
  return own_background->stopped_;
}

void Background::leave_if_cancelled() {
  if (job_is_cancelled())
    throw Cancelled(Errc::unavailable,
                    "background work was cancelled, since its engine or the process is ending");
}

unsigned usable_cores() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0) return std::thread::hardware_concurrency();
  return static_cast<unsigned>(CPU_COUNT(&cores));
}

}  // namespace oncejit::base
