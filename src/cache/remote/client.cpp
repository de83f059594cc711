#include "cache/remote/client.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace oncejit::cache {
namespace {

using Clock = Deadline::clock;

constexpr std::size_t most_idle_connections = 4;

/// One short line of what a server said, or only its error code where it quotes the password.
std::string fit_for_a_log(std::string text, const std::string& password) {
  if (!password.empty() && text.find(password) != std::string::npos)
    text.resize(std::min(text.find(' '), text.find(password)));
  text.resize(std::min<std::size_t>(text.size(), 200));
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

}  // namespace

Client::Client(const Options& options, std::chrono::milliseconds idle_limit)
    : address_(Address::parse(*options.remote)),
      authorities_(*options.remote_ca),
      certificate_(*options.remote_certificate),
      timeout_(*options.remote_timeout),
      pause_length_(options.remote_pause),
      idle_limit_(idle_limit) {
  if (timeout_.count() <= 0 || timeout_ > std::chrono::hours(1))
    base::fail(Errc::invalid_argument, "ONCEJIT_REMOTE_TIMEOUT is {} ms; give 1ms to 1h", timeout_.count());
  // Such a value would be quoted as the name of a missing file, private key and all.
  if ((authorities_.native() + certificate_.native()).find("-----BEGIN") != std::string::npos) {
    base::fail(Errc::invalid_argument,
               "ONCEJIT_REMOTE_CA or ONCEJIT_REMOTE_CERTIFICATE holds PEM text; put that in a file, and give "
               "the file's path");
  }
  if (!address_.tls && !(authorities_.empty() && certificate_.empty())) {
    base::fail(Errc::invalid_argument,
               "ONCEJIT_REMOTE_CA or ONCEJIT_REMOTE_CERTIFICATE is set, but {} uses no TLS; start "
               "ONCEJIT_REMOTE with rediss://",
               name());
  }
}

std::optional<Reply> Client::write(const Command& command) {
  return Clock::now() < writing_pause_.load() ? std::nullopt : ask(command, writing_pause_);
}

std::optional<Reply> Client::ask(const Command& command, Pause& after_refusal) {
  if (Clock::now() < pause_.load()) return std::nullopt;
  Reply reply;
  try {
    reply = exchange(command);
  } catch (const std::exception& error) {
    start_pause(pause_, error.what());
    return std::nullopt;
  }
  // A value of the wrong type is one bad entry, and no fault of the server's.
  if (reply.kind != Reply::Kind::error || reply.text.starts_with("WRONGTYPE")) return reply;
  start_pause(after_refusal, base::format("it refused {}: {}", command[0],
                                          fit_for_a_log(std::move(reply.text), address_.password)));
  return std::nullopt;
}

// Of several threads that meet one failure, only the first notes it.
void Client::start_pause(Pause& pause, std::string_view cause) {
  const auto now = Clock::now();
  if (pause.exchange(now + pause_length_) > now) return;
  note_failure(base::format("the remote cache {} is not {} for {:g} s: {}", name(),
                            &pause == &pause_ ? "used" : "written to",
                            std::chrono::duration<double>(pause_length_).count(), cause));
}

void Client::note_failure(std::string message) {
  const std::scoped_lock lock(mutex_);
  failures_.push_back(std::move(message));
}

std::vector<std::string> Client::take_failures() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(failures_, {});
}

Reply Client::exchange(const Command& command) {
  const TlsContext* const context = tls();
  const Deadline start = Clock::now();
  const Deadline deadline = start + timeout_;
  std::optional<Reply> reply;
  auto connection = take_idle();
  try {
    if (connection) reply = connection->ask(command, deadline);
  } catch (const Error&) {  // servers close idle connections, and restart
    if (Clock::now() >= deadline) throw;
  }
  if (!reply) {
    connection = std::make_unique<Connection>(address_, context, deadline);
    reply = connection->ask(command, deadline);
  }
  note_speed(start);
  // After a failover only a new connection finds the new primary.
  const std::scoped_lock lock(mutex_);
  if (reply->kind != Reply::Kind::error && idle_.size() < most_idle_connections)
    idle_.push_back({std::move(connection), Clock::now() + idle_limit_});
  return std::move(*reply);
}

// A server that only just makes each deadline would otherwise hold up every request, several times over.
void Client::note_speed(Deadline start) {
  std::unique_lock lock(mutex_);
  const auto now = Clock::now();
  // Where threads wait side by side, that time counts once.
  slow_time_ += now - std::max(start, std::exchange(last_reply_, now));
  if (10 * (now - start) < timeout_) slow_time_ = {};
  if (slow_time_ < timeout_) return;
  slow_time_ = {};
  lock.unlock();
  start_pause(pause_, "a run of slow replies took longer than ONCEJIT_REMOTE_TIMEOUT");
}

std::unique_ptr<Connection> Client::take_idle() {
  const std::scoped_lock lock(mutex_);
  // The parent still reads these. Closing one sends nothing, so it is not disturbed.
  if (std::exchange(generation_, base::fork_generation()) != base::fork_generation()) idle_.clear();
  std::erase_if(idle_, [now = Clock::now()](const Idle& idle) { return idle.stale <= now; });
  if (idle_.empty()) return nullptr;
  auto connection = std::move(idle_.back().connection);
  idle_.pop_back();
  return connection;
}

const TlsContext* Client::tls() {
  const std::scoped_lock lock(mutex_);
  if (address_.tls && !tls_) tls_.emplace(authorities_, certificate_);
  return tls_ ? &*tls_ : nullptr;
}

void Client::disconnect() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

}  // namespace oncejit::cache
