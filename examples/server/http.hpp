#pragma once

#include <memory>
#include <string>
#include <thread>

#include "scheduler.hpp"

namespace httplib {
class Server;
}

namespace server {

/// Answers `POST /generate` and `GET /metrics` on threads of its own, for as long as it lives.
class Http {
 public:
  /// Port 0 takes any that is free.
  Http(const std::string& host, int port, Scheduler& scheduler, const oncejit::Engine& engine,
       const Config& config, const Limits& limits);
  /// Takes no new connection, and waits for the requests under way.
  ~Http();

  [[nodiscard]] int port() const { return port_; }

 private:
  void listen(const std::string& host, const Limits& limits);

  std::unique_ptr<httplib::Server> server_;
  int port_;
  std::thread listener_;
};

}  // namespace server
