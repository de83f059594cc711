#pragma once

#include <catch2/catch_test_macros.hpp>

#include <oncejit/options.hpp>

#include "base/environment.hpp"
#include "support/redis_server.hpp"

namespace oncejit::test {

inline constexpr const char* fleet_secret = "a secret of the fleet";

/// Skips the test where there is no server to start, as `require_compiler` does.
inline RedisServer start_redis(std::vector<std::string> arguments = {}) {
  if (!RedisServer::is_installed() && !base::environment("ONCEJIT_REQUIRE_COMPILERS"))
    SKIP("needs redis-server on PATH");
  return RedisServer(std::move(arguments));
}

/// With times so long that a busy machine never looks like a failing server or a dead holder.
inline Options with_remote(const std::string& url, Options options = {}) {
  options.remote = url;
  options.remote_secret = fleet_secret;
  options.remote_read_only = false;
  options.remote_expiry = std::chrono::days(1);
  options.remote_timeout = options.remote_pause = options.lock_timeout = std::chrono::minutes(10);
  options.remote_ca = options.remote_certificate = "";
  return options.resolved();
}

inline std::string name_on_server(std::string_view kind, const Hash& hash) {
  return "oncejit:1:" + std::string(kind) + ':' + hash.hex();
}

}  // namespace oncejit::test
