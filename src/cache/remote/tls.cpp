// Each call into OpenSSL is inside a NoFork, since a child would inherit its locks. None of them waits.
#include "cache/remote/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/fork.hpp"
#include "base/library.hpp"
#include "base/text.hpp"

namespace oncejit::cache {
namespace {

base::Library open_openssl() {
  for (const char* name : {"libssl.so.3", "libssl.so.1.1"}) {
    try {
      return base::Library(name);
    } catch (const Error&) {
      continue;
    }
  }
  base::fail(Errc::unavailable, "TLS needs OpenSSL 3 or 1.1.1; install libssl3");
}

struct OpenSsl {
  base::Library library = open_openssl();
  ONCEJIT_IMPORT(OPENSSL_init_ssl);
  ONCEJIT_IMPORT(TLS_client_method);
  ONCEJIT_IMPORT(SSL_CTX_new);
  ONCEJIT_IMPORT(SSL_CTX_free);
  ONCEJIT_IMPORT(SSL_CTX_ctrl);
  ONCEJIT_IMPORT(SSL_CTX_set_verify);
  ONCEJIT_IMPORT(SSL_CTX_set_default_verify_paths);
  ONCEJIT_IMPORT(SSL_CTX_load_verify_locations);
  ONCEJIT_IMPORT(SSL_CTX_set_default_passwd_cb);
  ONCEJIT_IMPORT(SSL_CTX_use_certificate_chain_file);
  ONCEJIT_IMPORT(SSL_CTX_use_PrivateKey_file);
  ONCEJIT_IMPORT(SSL_new);
  ONCEJIT_IMPORT(SSL_free);
  ONCEJIT_IMPORT(SSL_ctrl);
  ONCEJIT_IMPORT(SSL_set_bio);
  ONCEJIT_IMPORT(SSL_set1_host);
  ONCEJIT_IMPORT(SSL_get0_param);
  ONCEJIT_IMPORT(SSL_connect);
  ONCEJIT_IMPORT(SSL_read);
  ONCEJIT_IMPORT(SSL_write);
  ONCEJIT_IMPORT(SSL_get_error);
  ONCEJIT_IMPORT(SSL_get_verify_result);
  ONCEJIT_IMPORT(X509_VERIFY_PARAM_set1_ip_asc);
  ONCEJIT_IMPORT(X509_verify_cert_error_string);
  ONCEJIT_IMPORT(BIO_new);
  ONCEJIT_IMPORT(BIO_s_mem);
  ONCEJIT_IMPORT(BIO_read);
  ONCEJIT_IMPORT(BIO_write);
  ONCEJIT_IMPORT(BIO_ctrl_pending);
  ONCEJIT_IMPORT(ERR_get_error);
  ONCEJIT_IMPORT(ERR_clear_error);
  ONCEJIT_IMPORT(ERR_reason_error_string);

  // By default OpenSSL frees its state at exit, under threads that still use it.
  OpenSsl() { OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_LOAD_SSL_STRINGS, nullptr); }

  /// The thread's oldest error. It empties the queue, which the host program shares.
  [[nodiscard]] std::string take_error() const {
    const char* reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    return reason != nullptr ? reason : "it is missing or closed";
  }
};

const OpenSsl& openssl() {
  const base::NoFork no_fork;
  static const auto& loaded = *new OpenSsl;
  return loaded;
}

template <class Object>
std::shared_ptr<Object> owned(Object* object, void (*release)(Object*)) {
  if (object == nullptr) base::fail(Errc::io, "cannot start TLS: {}", openssl().take_error());
  return {object, [release](Object* held) {
            const base::NoFork no_fork;
            release(held);
          }};
}

[[noreturn]] void fail_session(const SSL* session) {
  const OpenSsl& api = openssl();
  const std::string cause = api.take_error();
  const long verdict = api.SSL_get_verify_result(session);
  if (verdict == X509_V_OK) base::fail(Errc::io, "TLS failed: {}", cause);
  base::fail(Errc::io,
             "its certificate is not trusted: {}; it must name the host, and come from an authority of the "
             "system's or in ONCEJIT_REMOTE_CA",
             api.X509_verify_cert_error_string(verdict));
}

}  // namespace

TlsContext::TlsContext(const std::filesystem::path& authorities, const std::filesystem::path& certificate) {
  const base::NoFork no_fork;
  const OpenSsl& api = openssl();
  context_ = owned(api.SSL_CTX_new(api.TLS_client_method()), api.SSL_CTX_free);
  SSL_CTX* const context = context_.get();
  api.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, nullptr);
  api.SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  if (authorities.empty()) {
    api.SSL_CTX_set_default_verify_paths(context);
  } else if (api.SSL_CTX_load_verify_locations(context, authorities.c_str(), nullptr) != 1) {
    base::fail(Errc::io, "ONCEJIT_REMOTE_CA: cannot read certificates from {}: {}", authorities.native(),
               api.take_error());
  }
  // Otherwise an encrypted key would have OpenSSL ask at the terminal.
  api.SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  if (!certificate.empty() &&
      (api.SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1 ||
       api.SSL_CTX_use_PrivateKey_file(context, certificate.c_str(), SSL_FILETYPE_PEM) != 1)) {
    // The path stays out, since it may be the key itself in some encoding.
    base::fail(
        Errc::io,
        "ONCEJIT_REMOTE_CERTIFICATE: cannot read a certificate and its unencrypted key from that file: {}",
        api.take_error());
  }
}

/// Repeats `step`, and carries bytes both ways, until it returns a positive number.
template <class Step>
int TlsSession::complete(Deadline deadline, const Step& step) {
  const OpenSsl& api = openssl();
  for (std::string received;; received = socket_.receive(deadline)) {
    int result = 0;
    std::string to_send;
    {
      const base::NoFork no_fork;
      if (!received.empty()) api.BIO_write(incoming_, received.data(), static_cast<int>(received.size()));
      api.ERR_clear_error();  // SSL_get_error would take an earlier one for this call's
      result = step(api);
      if (result <= 0 && api.SSL_get_error(session_.get(), result) != SSL_ERROR_WANT_READ)
        fail_session(session_.get());
      to_send.resize(api.BIO_ctrl_pending(outgoing_));
      if (!to_send.empty()) api.BIO_read(outgoing_, to_send.data(), static_cast<int>(to_send.size()));
    }
    socket_.send(to_send, deadline);
    if (result > 0) return result;
  }
}

TlsSession::TlsSession(const TlsContext& context, const std::string& host, const Socket& socket,
                       Deadline deadline)
    : socket_(socket) {
  {
    const base::NoFork no_fork;
    const OpenSsl& api = openssl();
    session_ = owned(api.SSL_new(context.context_.get()), api.SSL_free);
    SSL* const session = session_.get();
    incoming_ = api.BIO_new(api.BIO_s_mem());
    outgoing_ = api.BIO_new(api.BIO_s_mem());
    api.SSL_set_bio(session, incoming_, outgoing_);
    // An IP address is matched against other fields of the certificate, and is never sent as the server's
    // name.
    const bool expects_host =
        api.X509_VERIFY_PARAM_set1_ip_asc(api.SSL_get0_param(session), host.c_str()) == 1 ||
        (api.SSL_set1_host(session, host.c_str()) == 1 &&
         api.SSL_ctrl(session, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                      const_cast<char*>(host.c_str())) == 1);
    if (!expects_host || incoming_ == nullptr || outgoing_ == nullptr) fail_session(session);
  }
  complete(deadline, [&](const OpenSsl& api) { return api.SSL_connect(session_.get()); });
}

void TlsSession::send(std::string_view bytes, Deadline deadline) {
  complete(deadline, [&](const OpenSsl& api) {
    return api.SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size()));
  });
}

std::string TlsSession::receive(Deadline deadline) {
  std::string bytes(SSL3_RT_MAX_PLAIN_LENGTH, '\0');
  bytes.resize(complete(deadline, [&](const OpenSsl& api) {
    return api.SSL_read(session_.get(), bytes.data(), static_cast<int>(bytes.size()));
  }));
  return bytes;
}

}  // namespace oncejit::cache
