#include "jit/single_flight.hpp"

#include "base/background.hpp"

namespace oncejit::jit {
namespace {
constexpr std::chrono::seconds failure_lifetime{60};
}

SingleFlight::Slot& SingleFlight::slot_for(const Digest& digest) {
  Slot& slot = slots_[digest];
  // After a fork, the thread that was getting the binary does not exist.
  if (slot.generation != base::fork_generation()) slot = {.binary = slot.binary};
  if (slot.failure && std::chrono::steady_clock::now() - slot.failed_at > failure_lifetime)
    slot.failure.reset();
  return slot;
}

Fetched SingleFlight::get(const Digest& digest, const std::function<Fetched()>& obtain,
                          std::uint64_t& waited_ns) {
  std::promise<void> landed;  // its destructor wakes the waiters, however this call ends
  while (true) {
    std::unique_lock lock(mutex_);
    Slot& slot = slot_for(digest);
    slot.queued = false;
    if (slot.binary) return {slot.binary, Outcome::memory};
    if (slot.failure && slot.failure->code() == Errc::compile_failed) throw Error(*slot.failure);
    if (!slot.flight.valid()) {
      slot = {.flight = landed.get_future().share(), .pilot = std::this_thread::get_id()};
      break;
    }
    if (slot.pilot == std::this_thread::get_id()) {
      throw Error(Errc::invalid_argument, "a callback asked for the kernel that it is being told about");
    }
    const auto flight = slot.flight;
    lock.unlock();
    const auto start = std::chrono::steady_clock::now();
    while (flight.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready)
      base::Background::leave_if_cancelled();
    waited_ns += static_cast<std::uint64_t>(
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
  }

  try {
    Fetched fetched = obtain();
    land(digest, fetched.binary, std::nullopt);
    return fetched;
  } catch (const base::Cancelled&) {  // kept, it would come back as a plain `Error`
    land(digest, nullptr, std::nullopt);
    throw;
  } catch (const Error& error) {
    land(digest, nullptr, error);
    throw;
  } catch (...) {
    land(digest, nullptr, std::nullopt);
    throw;
  }
}

void SingleFlight::land(const Digest& digest, std::shared_ptr<const Binary> binary,
                        std::optional<Error> failure) {
  const std::scoped_lock lock(mutex_);
  slots_[digest] = {.binary = std::move(binary),
                    .failure = std::move(failure),
                    .failed_at = std::chrono::steady_clock::now()};
}

std::shared_ptr<const Binary> SingleFlight::poll(const Digest& digest, const std::function<void()>& start) {
  {
    const std::scoped_lock lock(mutex_);
    Slot& slot = slot_for(digest);
    if (slot.failure) {
      // Any other cause, such as a missing compiler or bundle, may be mended at once, so it is told once.
      throw Error(slot.failure->code() == Errc::compile_failed ? *slot.failure
                                                               : *std::exchange(slot.failure, {}));
    }
    if (slot.binary || slot.flight.valid() || std::exchange(slot.queued, true)) return slot.binary;
  }
  start();
  return nullptr;
}

void SingleFlight::clear(bool keep_binaries) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(slots_, [&](const auto& slot) {
    return !slot.second.flight.valid() && !(keep_binaries && slot.second.binary);
  });
}

}  // namespace oncejit::jit
