#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.hpp"

namespace oncejit::cache {

using Deadline = std::chrono::steady_clock::time_point;

/// A TCP connection on which no call outlasts its deadline or raises SIGPIPE. hiredis's own promises neither:
/// it looks names up without a limit, and times each read by itself. Failures throw `Errc::io`.
class Socket {
 public:
  Socket(const std::string& host, std::uint16_t port, Deadline deadline);

  void send(std::string_view bytes, Deadline deadline) const;
  /// At least one byte.
  [[nodiscard]] std::string receive(Deadline deadline) const;

 private:
  base::File file_;
};

}  // namespace oncejit::cache
