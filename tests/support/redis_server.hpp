#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "base/process.hpp"

namespace oncejit::test {

/// A port on loopback that nothing else is given while this lives. A server can still listen on it.
class ReservedPort {
 public:
  ReservedPort();
  [[nodiscard]] std::uint16_t number() const { return number_; }
  [[nodiscard]] const base::File& socket() const { return socket_; }

 private:
  base::File socket_;
  std::uint16_t number_ = 0;
};

/// A real `redis-server` from `PATH`, which keeps nothing on disk and is killed with this object.
class RedisServer {
 public:
  static bool is_installed();

  /// `arguments` are added to its command line.
  explicit RedisServer(std::vector<std::string> arguments = {});

  /// `login` is empty or ends in `@`.
  [[nodiscard]] std::string url(std::string_view login = {}) const;
  /// Over a connection of its own. An error is a reply like any other, and no value is an empty one.
  std::string ask(const std::vector<std::string_view>& command) const;

  void start();
  void kill() { process_.reset(); }
  /// It still takes connections, and answers nothing.
  void suspend() const;
  void resume() const;

 private:
  std::vector<std::string> arguments_;
  base::TemporaryDir dir_;
  ReservedPort port_;
  std::optional<base::Process> process_;
};

}  // namespace oncejit::test
