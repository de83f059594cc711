#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace oncejit::cache {

/// The parts of `Options::remote`.
struct Address {
  bool tls = false;
  std::string user;
  std::string password;
  std::string host;
  std::uint16_t port = 6379;
  std::uint16_t database = 0;

  /// Throws `Errc::invalid_argument`. The message quotes nothing, since any part of a malformed address may
  /// be its password.
  static Address parse(std::string_view text);

  /// Without the user and the password.
  [[nodiscard]] std::string name() const;
};

}  // namespace oncejit::cache
