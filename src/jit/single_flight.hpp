#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include <oncejit/kernel.hpp>

#include "base/fork.hpp"

namespace oncejit::jit {

/// The binaries that this process holds. However many threads ask for one digest, one of them gets it and the
/// others wait; other digests are not held up.
class SingleFlight {
 public:
  /// Calls `obtain` unless the binary is here or on its way. A compiler's refusal is kept for a minute and
  /// thrown again, so that retries do not become a storm of compiles.
  Fetched get(const Digest& digest, const std::function<Fetched()>& obtain, std::uint64_t& waited_ns);

  /// The binary if it is here. Otherwise it calls `start`, once, to have another thread call `get`; when that
  /// has failed, it throws the failure.
  std::shared_ptr<const Binary> poll(const Digest& digest, const std::function<void()>& start);

  /// Forgets failures and queued polls, whose jobs may have been dropped.
  void clear(bool keep_binaries);

 private:
  struct Slot {
    std::shared_ptr<const Binary> binary;
    std::optional<Error> failure;
    std::chrono::steady_clock::time_point failed_at;
    std::shared_future<void> flight;  // valid while `pilot` is getting the binary
    std::thread::id pilot;
    bool queued = false;
    std::uint64_t generation = base::fork_generation();
  };

  Slot& slot_for(const Digest& digest);
  void land(const Digest& digest, std::shared_ptr<const Binary> binary, std::optional<Error> failure);

  base::Mutex mutex_;  // guards `slots_`, and is never held while a binary is read or compiled
  std::map<Digest, Slot> slots_;
};

}  // namespace oncejit::jit
