// TLS through the system's OpenSSL, which is opened at first need. hiredis's own TLS would have every process
// load it, and does not check the server's name. Failures throw.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "cache/remote/socket.hpp"

struct ssl_ctx_st;
struct ssl_st;
struct bio_st;

namespace oncejit::cache {

/// Whom to trust, and who this client is. Reading the system's authorities is slow, so connections share one.
class TlsContext {
 public:
  /// Either may be empty: for the system's authorities, and for no certificate.
  TlsContext(const std::filesystem::path& authorities, const std::filesystem::path& certificate);

 private:
  friend class TlsSession;
  std::shared_ptr<ssl_ctx_st> context_;
};

/// OpenSSL works on memory only and `Socket` does all the waiting, so its guarantees hold here too.
class TlsSession {
 public:
  /// Shakes hands, and requires a certificate for `host` from a trusted authority.
  TlsSession(const TlsContext& context, const std::string& host, const Socket& socket, Deadline deadline);

  void send(std::string_view bytes, Deadline deadline);
  [[nodiscard]] std::string receive(Deadline deadline);

 private:
  template <class Step>
  int complete(Deadline deadline, const Step& step);

  const Socket& socket_;
  std::shared_ptr<ssl_st> session_;
  bio_st* incoming_ = nullptr;  // the session owns both
  bio_st* outgoing_ = nullptr;
};

}  // namespace oncejit::cache
