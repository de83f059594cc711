#include "support/redis_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/text.hpp"
#include "cache/remote/connection.hpp"

namespace oncejit::test {

using namespace std::chrono_literals;

ReservedPort::ReservedPort() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const general = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int on = 1;
  if (::setsockopt(socket_.descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket_.descriptor(), general, size) != 0 ||
      ::getsockname(socket_.descriptor(), general, &size) != 0)
    base::fail(Errc::io, "cannot reserve a port: {}", base::system_message());
  number_ = ntohs(address.sin_port);
}

bool RedisServer::is_installed() { return base::run({{"sh", "-c", "command -v redis-server"}}).status == 0; }

RedisServer::RedisServer(std::vector<std::string> arguments) : arguments_(std::move(arguments)) {
  arguments_.insert(arguments_.begin(),
                    {"redis-server", "--bind", "127.0.0.1", "--port", std::to_string(port_.number()),
                     "--save", "", "--dir", dir_.path(), "--logfile", "log"});
  start();
}

void RedisServer::start() {
  const auto log = dir_.path() / "log";
  base::write_file(log, "");
  process_.emplace(base::Command{arguments_});
  const auto end = std::chrono::steady_clock::now() + 1min;
  while (base::read_file(log, 1U << 20U).find("Ready to accept") == std::string::npos) {
    if (std::chrono::steady_clock::now() > end) {
      ::kill(process_->id(), SIGKILL);
      base::fail(Errc::io, "redis-server did not start:\n{}{}", base::read_file(log, 1U << 20U),
                 process_->wait().errors);
    }
    std::this_thread::sleep_for(2ms);
  }
}

std::string RedisServer::url(std::string_view login) const {
  return base::format("redis://{}127.0.0.1:{}", login, port_.number());
}

std::string RedisServer::ask(const std::vector<std::string_view>& command) const {
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  return cache::Connection(cache::Address::parse(url()), nullptr, deadline).ask(command, deadline).text;
}

void RedisServer::suspend() const {
  ::kill(process_->id(), SIGSTOP);
  ::waitpid(process_->id(), nullptr, WUNTRACED);
}

void RedisServer::resume() const { ::kill(process_->id(), SIGCONT); }

}  // namespace oncejit::test
