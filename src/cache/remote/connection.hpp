#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "cache/remote/address.hpp"
#include "cache/remote/socket.hpp"
#include "cache/remote/tls.hpp"

namespace oncejit::cache {

/// Of a command, and of a reply.
inline constexpr std::size_t max_remote_size = std::size_t{64} << 20U;

struct Reply {
  enum class Kind : std::uint8_t { nothing, value, error };

  Kind kind = Kind::nothing;
  std::string text;  // a number in decimal
};

/// One signed-in connection to a Redis server, for one thread at a time. A failure throws `Errc::io`, and
/// leaves it of no further use.
class Connection {
 public:
  /// `tls` is null for a plain one.
  Connection(const Address& address, const TlsContext* tls, Deadline deadline);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  /// For commands whose reply is no list.
  Reply ask(std::span<const std::string_view> command, Deadline deadline,
            std::size_t most_bytes = max_remote_size);

 private:
  Reply read_reply(Deadline deadline, std::size_t most_bytes);

  Socket socket_;
  std::optional<TlsSession> tls_;
};

}  // namespace oncejit::cache
