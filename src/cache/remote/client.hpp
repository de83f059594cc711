#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/options.hpp>

#include "base/fork.hpp"
#include "cache/remote/connection.hpp"

namespace oncejit::cache {

/// Sends commands to one server from any thread, and leaves a server that has failed alone for a while. The
/// call that meets the failure gives nothing, and so do those during the pause, at once.
class Client {
 public:
  using Command = std::vector<std::string_view>;

  /// `options` are resolved. It does not connect yet. Gateways forget an idle connection after some minutes
  /// and then swallow its packets, which would look like a silent server, so none is used after `idle_limit`.
  explicit Client(const Options& options, std::chrono::milliseconds idle_limit = std::chrono::seconds(30));

  [[nodiscard]] std::string name() const { return address_.name(); }

  std::optional<Reply> read(const Command& command) { return ask(command, pause_); }
  /// A server that refuses a write, being full or a replica, is still read from.
  std::optional<Reply> write(const Command& command);

  /// Failures wait here for a thread that can tell the host of them.
  void note_failure(std::string message);
  std::vector<std::string> take_failures();

  /// Closes the idle connections.
  void disconnect();

 private:
  using Pause = std::atomic<Deadline>;  // its end

  struct Idle {
    std::unique_ptr<Connection> connection;
    Deadline stale;
  };

  std::optional<Reply> ask(const Command& command, Pause& after_refusal);
  Reply exchange(const Command& command);
  void note_speed(Deadline start);
  void start_pause(Pause& pause, std::string_view cause);
  std::unique_ptr<Connection> take_idle();
  const TlsContext* tls();

  Address address_;
  std::filesystem::path authorities_;
  std::filesystem::path certificate_;
  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds pause_length_;
  std::chrono::milliseconds idle_limit_;
  Pause pause_{Deadline()};
  Pause writing_pause_{Deadline()};

  base::Mutex mutex_;  // guards all below, and is never held while the server is waited for
  std::optional<TlsContext> tls_;
  std::vector<std::string> failures_;
  Deadline::duration slow_time_{};  // spent on an unbroken run of slow replies
  Deadline last_reply_;
  std::vector<Idle> idle_;
  std::uint64_t generation_ = base::fork_generation();
};

}  // namespace oncejit::cache
