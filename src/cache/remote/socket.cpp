#include "cache/remote/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <future>
#include <memory>
#include <thread>

#include "base/text.hpp"

namespace oncejit::cache {
namespace {

using Clock = Deadline::clock;

struct Lookup {
  int error = 0;
  std::shared_ptr<addrinfo> found;
};

Lookup look_up(const std::string& host, const std::string& port, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &found);
  return error != 0 ? Lookup{error} : Lookup{0, {found, ::freeaddrinfo}};
}

/// The resolver cannot be hurried or cancelled, so it gets a thread that can be left behind.
std::shared_ptr<addrinfo> resolve(const std::string& host, const std::string& port, Deadline deadline) {
  if (auto numeric = look_up(host, port, AI_NUMERICHOST).found) return numeric;
  std::packaged_task<Lookup()> task([=] { return look_up(host, port, 0); });
  auto answer = task.get_future();
  std::thread resolver(std::move(task));
  if (answer.wait_until(deadline) != std::future_status::ready) {
    resolver.detach();
    base::fail(Errc::io, "its name was not resolved within ONCEJIT_REMOTE_TIMEOUT");
  }
  resolver.join();
  const Lookup lookup = answer.get();
  if (!lookup.found) base::fail(Errc::io, "its name is not known: {}", ::gai_strerror(lookup.error));
  return lookup.found;
}

bool becomes_ready(const base::File& file, short event, Deadline deadline) {
  pollfd wanted{.fd = file.descriptor(), .events = event};
  for (auto now = Clock::now(); now < deadline; now = Clock::now()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
    if (::poll(&wanted, 1, static_cast<int>(left.count())) > 0) return true;
  }
  return false;
}

/// Repeats `transfer`, a `send` or a `recv`, until it has moved something.
template <class Transfer>
std::size_t when_ready(const base::File& file, short event, Deadline deadline, const Transfer& transfer) {
  while (becomes_ready(file, event, deadline)) {
    const ssize_t moved = transfer();
    if (moved > 0) return static_cast<std::size_t>(moved);
    if (moved == 0) base::fail(Errc::io, "it closed the connection");
    if (errno != EAGAIN && errno != EINTR) base::fail(Errc::io, "{}", base::system_message());
  }
  base::fail(Errc::io, "it did not answer within ONCEJIT_REMOTE_TIMEOUT");
}

/// Gives 0 or an `errno`.
int connect_to(const base::File& file, const addrinfo& address, Deadline deadline) {
  if (!file) return errno;
  if (::connect(file.descriptor(), address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!becomes_ready(file, POLLOUT, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  return ::getsockopt(file.descriptor(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

}  // namespace

Socket::Socket(const std::string& host, std::uint16_t port, Deadline deadline) {
  const auto addresses = resolve(host, std::to_string(port), deadline);
  int error = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    // An address that swallows packets, as IPv6 ones can, must leave time for the next.
    const auto limit = address->ai_next != nullptr ? deadline - ((deadline - Clock::now()) / 2) : deadline;
    file_ = base::File(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    error = connect_to(file_, *address, limit);
    if (error == 0) break;
  }
  if (error != 0) base::fail(Errc::io, "cannot connect: {}", std::generic_category().message(error));
  const int on = 1;
  ::setsockopt(file_.descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void Socket::send(std::string_view bytes, Deadline deadline) const {
  while (!bytes.empty()) {
    bytes.remove_prefix(when_ready(file_, POLLOUT, deadline, [&] {
      return ::send(file_.descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }));
  }
}

std::string Socket::receive(Deadline deadline) const {
  std::string bytes(std::size_t{64} << 10U, '\0');
  bytes.resize(when_ready(file_, POLLIN, deadline,
                          [&] { return ::recv(file_.descriptor(), bytes.data(), bytes.size(), 0); }));
  return bytes;
}

}  // namespace oncejit::cache
