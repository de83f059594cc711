#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <thread>

#include "cache/remote/client.hpp"

namespace oncejit::cache {

/// The right to compile one key, among all machines that use a server. It is a value that soon expires and
/// that a thread keeps renewing, so it runs out when its holder dies, stops or loses the network.
///
/// A lease only saves work, and no result depends on it. That is why checking the holder and then renewing or
/// releasing may be two commands, where one would take a script that many servers forbid.
class Lease {
 public:
  struct Terms {
    std::chrono::milliseconds length;    // without a renewal
    std::chrono::milliseconds patience;  // renewals end after this, so that a stuck compile is taken over
  };

  /// The client outlives the lease, which `holder` has just been given under `name`.
  Lease(Client& client, std::string name, std::string holder, Terms terms);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

 private:
  /// False where the lease has gone to another, or the server has failed.
  bool ask_if_held(const Client::Command& command) const;

  struct Renewer {
    std::promise<void> stop;
    std::thread thread;
  };

  Client& client_;
  std::string name_;
  std::string holder_;
  std::unique_ptr<Renewer> renewer_ = std::make_unique<Renewer>();
  std::uint64_t generation_ = base::fork_generation();
};

}  // namespace oncejit::cache
