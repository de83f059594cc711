#include "cache/remote/lease.hpp"

#include <system_error>

namespace oncejit::cache {

Lease::Lease(Client& client, std::string name, std::string holder, Terms terms)
    : client_(client), name_(std::move(name)), holder_(std::move(holder)) {
  const auto renew = [this, terms](const std::future<void>& stopped) {
    const auto end = Deadline::clock::now() + terms.patience;
    const std::string length = std::to_string(terms.length.count());
    while (stopped.wait_for(terms.length / 3) == std::future_status::timeout &&
           Deadline::clock::now() < end && ask_if_held({"PEXPIRE", name_, length})) {
    }
  };
  try {
    renewer_->thread = std::thread(renew, renewer_->stop.get_future());
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): most compiles need no renewal
  }
}

Lease::~Lease() {
  if (generation_ != base::fork_generation()) {
    std::ignore = renewer_.release();  // the thread and the lease are the parent's
    return;
  }
  renewer_->stop.set_value();
  if (renewer_->thread.joinable()) renewer_->thread.join();
  ask_if_held({"DEL", name_});
}

// As reads, since a full server takes both commands, and the waiters should not wait for its pause.
bool Lease::ask_if_held(const Client::Command& command) const {
  const auto holder = client_.read({"GET", name_});
  return holder && holder->text == holder_ && client_.read(command);
}

}  // namespace oncejit::cache
