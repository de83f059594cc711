#include "cache/remote/connection.hpp"

#include <hiredis.h>

#include <memory>
#include <vector>

#include "base/text.hpp"

namespace oncejit::cache {
namespace {

std::string encode_command(std::span<const std::string_view> command) {
  std::vector<const char*> words;
  std::vector<std::size_t> sizes;
  for (const auto word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* bytes = nullptr;
  const auto size =
      redisFormatCommandArgv(&bytes, static_cast<int>(words.size()), words.data(), sizes.data());
  if (size < 0) throw std::bad_alloc();
  const std::unique_ptr<char, decltype(&redisFreeCommand)> owner(bytes, redisFreeCommand);
  return {bytes, static_cast<std::size_t>(size)};
}

Reply reply_from(const redisReply& reply) {
  if (reply.type == REDIS_REPLY_INTEGER) return {Reply::Kind::value, std::to_string(reply.integer)};
  if (reply.str == nullptr) return {};
  return {reply.type == REDIS_REPLY_ERROR ? Reply::Kind::error : Reply::Kind::value, {reply.str, reply.len}};
}

}  // namespace

Connection::Connection(const Address& address, const TlsContext* tls, Deadline deadline)
    : socket_(address.host, address.port, deadline) {
  if (tls != nullptr) tls_.emplace(*tls, address.host, socket_, deadline);
  const auto refuses = [&](const std::vector<std::string_view>& command) {
    return ask(command, deadline).kind == Reply::Kind::error;
  };
  // The server's own words stay out, since a server may quote the command that it refuses.
  if (address.user.empty() ? !address.password.empty() && refuses({"AUTH", address.password})
                           : refuses({"AUTH", address.user, address.password}))
    base::fail(Errc::io, "it refused the user or the password in ONCEJIT_REMOTE");
  if (address.database != 0 && refuses({"SELECT", std::to_string(address.database)}))
    base::fail(Errc::io, "it has no database {}, or wants a password for it", address.database);
}

Reply Connection::ask(std::span<const std::string_view> command, Deadline deadline, std::size_t most_bytes) {
  const std::string bytes = encode_command(command);
  tls_ ? tls_->send(bytes, deadline) : socket_.send(bytes, deadline);
  return read_reply(deadline, most_bytes);
}

Reply Connection::read_reply(Deadline deadline, std::size_t most_bytes) {
  const std::unique_ptr<redisReader, decltype(&redisReaderFree)> reader(redisReaderCreate(), redisReaderFree);
  if (!reader) throw std::bad_alloc();
  void* parsed = nullptr;
  for (std::size_t size = 0; parsed == nullptr;) {
    const std::string bytes = tls_ ? tls_->receive(deadline) : socket_.receive(deadline);
    // For a list, hiredis would allocate by the count that the server claims.
    const bool is_list = size == 0 && std::string_view("+-:$").find(bytes[0]) == std::string_view::npos;
    size += bytes.size();
    if (size > most_bytes) base::fail(Errc::io, "its reply has more than {} bytes", most_bytes);
    if (is_list || redisReaderFeed(reader.get(), bytes.data(), bytes.size()) != REDIS_OK ||
        redisReaderGetReply(reader.get(), &parsed) != REDIS_OK)
      base::fail(Errc::io, "it does not answer as Redis does; check the port, and whether it wants TLS");
  }
  const std::unique_ptr<void, decltype(&freeReplyObject)> owner(parsed, freeReplyObject);
  return reply_from(*static_cast<const redisReply*>(parsed));
}

}  // namespace oncejit::cache
