#include <sys/socket.h>

#include <csignal>

#include "cache/remote/client.hpp"
#include "cache/remote_store_fixture.hpp"

namespace oncejit::test {
namespace {

/// Empty where the check passes.
std::string complaint_about(const Options& options) {
  try {
    check_remote(options);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

/// Hands its first connection to `serve`, in place of a Redis server.
class Impostor {
 public:
  explicit Impostor(const std::function<void(int)>& serve) {
    REQUIRE(::listen(port_.socket().descriptor(), 1) == 0);
    thread_ = std::jthread([this, serve] {
      const base::File peer(::accept(port_.socket().descriptor(), nullptr, nullptr));
      serve(peer.descriptor());
    });
  }
  /// A client that ran out of time may never have connected.
  ~Impostor() { ::shutdown(port_.socket().descriptor(), SHUT_RDWR); }
  Impostor(const Impostor&) = delete;
  Impostor& operator=(const Impostor&) = delete;

  [[nodiscard]] Options options(std::string_view login = {}) const {
    return with_remote(base::format("redis://{}127.0.0.1:{}", login, port_.number()));
  }

  /// Waits for a command, and answers it. False once the client has gone.
  static bool answer(int peer, std::string_view reply) {
    std::array<char, 4096> command{};
    return ::recv(peer, command.data(), command.size(), 0) > 0 && say(peer, reply);
  }
  static bool say(int peer, std::string_view bytes) {
    return ::send(peer, bytes.data(), bytes.size(), MSG_NOSIGNAL) > 0;
  }

 private:
  ReservedPort port_;
  std::jthread thread_;
};

}  // namespace

TEST_CASE("the remote signs in as a user, and a reader needs no right but GET", "[remote]") {
  const auto server = start_redis();
  server.ask({"ACL", "SETUSER", "ci", "on", ">hunter2", "~oncejit:*", "+get", "+set", "+pttl", "+pexpire",
              "+persist", "+del", "+select"});
  server.ask({"ACL", "SETUSER", "replica", "on", ">hunter3", "~oncejit:*", "+get", "+select"});
  server.ask({"CONFIG", "SET", "requirepass", "hunter4"});

  RemoteStore writer(with_remote(server.url("ci:hunter2@") + "/2"));
  CHECK(writer.lease(key_of(sample), never));
  writer.put(sample);
  Options options = with_remote(server.url("replica:hunter3@") + "/2");
  options.remote_read_only = true;
  RemoteStore reader(options);
  CHECK(reader.find(key_of(sample)).binary == sample);
  CHECK_FALSE(reader.lease(key_of(sample), never));
  reader.put(sample_binary(64));
  reader.offer(sample_binary(64));
  CHECK((failures_of(writer) + failures_of(reader)).empty());

  CHECK(complaint_about(with_remote(server.url(":hunter4@"))).empty());
  CHECK_FALSE(RemoteStore(with_remote(server.url(":hunter4@"))).find(key_of(sample)).binary);
  CHECK_THAT(complaint_about(with_remote(server.url(":hunter5@"))),
             ContainsSubstring("refused the user or the password") && !ContainsSubstring("hunter"));
  CHECK_THAT(complaint_about(with_remote(server.url())), ContainsSubstring("NOAUTH"));
  CHECK_THAT(complaint_about(with_remote(server.url(":hunter4@") + "/99")),
             ContainsSubstring("no database 99"));
}

TEST_CASE("TLS requires a trusted certificate for the very host", "[remote]") {
  const base::TemporaryDir dir;
  const auto make_certificate = [&](const std::string& name, const std::string& host) {
    const auto made = base::run({.arguments = {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                                               "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=" + name,
                                               "-addext", "subjectAltName=" + host, "-keyout", "-"}});
    REQUIRE(made.status == 0);
    base::write_file(dir.path() / name, made.output);
    return (dir.path() / name).native();
  };
  const std::string by_name = make_certificate("named", "DNS:localhost");
  const std::string by_number = make_certificate("numbered", "IP:127.0.0.1");
  const std::string client = make_certificate("client", "DNS:client");
  const ReservedPort port;
  const auto server = start_redis({"--tls-port", std::to_string(port.number()), "--tls-cert-file", by_name,
                                   "--tls-key-file", by_name, "--tls-ca-cert-file", client});
  const auto options = [&](const char* host, const std::string& authority, const std::string& certificate) {
    Options made = with_remote(base::format("rediss://{}:{}", host, port.number()));
    made.remote_ca = authority;
    made.remote_certificate = certificate;
    return made;
  };

  RemoteStore store(options("localhost", by_name, client));
  const Binary large = sample_binary(64, "rope", 1'000'000);
  store.put(large);
  CHECK(store.find(key_of(large)).binary == large);
  CHECK(failures_of(store).empty());
  CHECK_THAT(complaint_about(options("127.0.0.1", by_name, client)),
             ContainsSubstring("IP address mismatch"));
  CHECK_THAT(complaint_about(options("localhost", "", client)),
             ContainsSubstring("certificate is not trusted"));
  CHECK_THAT(complaint_about(options("localhost", by_name, "")), ContainsSubstring("is not used"));
  CHECK_THAT(complaint_about(options("localhost", by_name + ".gone", client)),
             ContainsSubstring("cannot read certificates"));
  CHECK_THAT(complaint_about(options("localhost", by_name, "hunter2")),
             ContainsSubstring("cannot read a certificate") && !ContainsSubstring("hunter2"));

  REQUIRE(server.ask({"CONFIG", "SET", "tls-cert-file", by_number, "tls-key-file", by_number}) == "OK");
  CHECK(complaint_about(options("127.0.0.1", by_number, client)).empty());
  CHECK_THAT(base::lower_case(complaint_about(options("localhost", by_number, client))),
             ContainsSubstring("hostname mismatch"));
}

TEST_CASE("a silent server costs one wait, and a dead one is tried again later", "[remote]") {
  auto server = start_redis();
  Options options = with_remote(server.url());
  SECTION("silent") {
    options.remote_timeout = 20ms;
    RemoteStore store(options);
    server.suspend();
    CHECK_FALSE(store.find(key_of(sample)).binary);
    CHECK_THAT(failures_of(store), ContainsSubstring("is not used for 600 s"));
    server.resume();
    CHECK_FALSE(store.lease(key_of(sample), never));
    store.put(sample);
    CHECK(server.ask({"DBSIZE"}) == "0");
    CHECK(failures_of(store).empty());
  }
  SECTION("dead") {
    options.remote_pause = 0ms;
    RemoteStore store(options);
    store.put(sample);
    server.kill();
    server.start();
    store.put(sample);  // finds its idle connection closed
    CHECK(failures_of(store).empty());
    server.kill();
    CHECK_FALSE(store.find(key_of(sample)).binary);
    CHECK_THAT(failures_of(store), ContainsSubstring("cannot connect"));
    server.start();
    store.put(sample);
    CHECK(store.find(key_of(sample)).binary == sample);
  }
}

TEST_CASE("whatever a server answers, the wait and the reply are bounded", "[remote]") {
  SECTION("no Redis") {
    const std::string reply = GENERATE("HTTP/1.1 400 Bad Request\r\n", "*4000000000\r\n", "$x\r\n");
    const Impostor server([&](int peer) { Impostor::answer(peer, reply); });
    CHECK_THAT(complaint_about(server.options()), ContainsSubstring("does not answer as Redis does"));
  }
  SECTION("without end") {
    const Impostor server([](int peer) {
      const std::string more(1U << 20U, 'x');
      for (bool open = Impostor::answer(peer, "$4000000000\r\n"); open;) open = Impostor::say(peer, more);
    });
    const auto deadline = std::chrono::steady_clock::now() + 1min;
    cache::Connection connection(cache::Address::parse(*server.options().remote), nullptr, deadline);
    CHECK_THROWS_WITH(connection.ask(cache::Client::Command{"PING"}, deadline, 1U << 20U),
                      ContainsSubstring("its reply has more than"));
  }
  SECTION("a byte at a time") {
    const Impostor server([](int peer) {
      for (bool open = Impostor::answer(peer, "$4000000\r\n"); open; std::this_thread::sleep_for(1ms))
        open = Impostor::say(peer, "x");
    });
    Options options = server.options();
    options.remote_timeout = 50ms;
    CHECK_THAT(complaint_about(options), ContainsSubstring("is not used"));
  }
  SECTION("always just in time") {
    const Impostor server([](int peer) {
      while (Impostor::answer(peer, "$-")) {
        std::this_thread::sleep_for(40ms);
        Impostor::say(peer, "1\r\n");
      }
    });
    Options options = server.options();
    options.remote_timeout = 100ms;
    RemoteStore store(options);
    for (int request = 0; request < 3; ++request) store.find(key_of(sample));
    CHECK_THAT(failures_of(store), ContainsSubstring("is not used"));
  }
  SECTION("quoting the password") {
    const Impostor server([](int peer) {
      Impostor::answer(peer, "+OK\r\n");
      Impostor::answer(peer, "-ERR after AUTH hunter2\r\n");
    });
    CHECK_THAT(complaint_about(server.options(":hunter2@")),
               ContainsSubstring("GET: ERR") && !ContainsSubstring("hunter2"));
  }
}

TEST_CASE("writing to a closed connection raises no SIGPIPE", "[remote]") {
  const ReservedPort port;
  REQUIRE(::listen(port.socket().descriptor(), 1) == 0);
  Forked child([&] {
    std::ignore = std::signal(SIGPIPE, SIG_DFL);
    const auto deadline = std::chrono::steady_clock::now() + 1min;
    const cache::Socket socket("127.0.0.1", port.number(), deadline);
    std::ignore = base::File(::accept(port.socket().descriptor(), nullptr, nullptr));
    std::string failure;
    while (failure != "Broken pipe") {
      try {
        socket.send("more", deadline);
      } catch (const Error& error) {
        failure = error.what();
        if (std::chrono::steady_clock::now() > deadline) break;
      }
    }
    return failure;
  });
  CHECK(child.result() == "Broken pipe");
}

TEST_CASE("a connection is used again, unless it has been idle for long", "[remote]") {
  const auto server = start_redis();
  const bool stale = GENERATE(false, true);
  cache::Client client(with_remote(server.url()), stale ? 0h : 1h);
  const auto connection = [&] { return client.read({"CLIENT", "ID"}).value().text; };
  const std::string first = connection();
  CHECK((connection() != first) == stale);
}

TEST_CASE("a forked child makes its own connection", "[remote]") {
  const auto server = start_redis();
  RemoteStore store(with_remote(server.url()));
  store.put(sample);
  const auto connections = [&] {
    const std::string info = server.ask({"INFO", "stats"});
    return std::stoi(info.substr(info.find("total_connections_received:") + 27));
  };
  const int before = connections();
  CHECK(Forked([&] { return store.find(key_of(sample)).binary == sample ? "found" : "missed"; }).result() ==
        "found");
  CHECK(store.find(key_of(sample)).binary == sample);
  CHECK(connections() == before + 2);  // the child's, and this question's
}

TEST_CASE("fork does not wait for a thread that waits for the server", "[remote]") {
  const Baton asked;
  const Baton forked;
  const Impostor server([&](int peer) {
    Impostor::answer(peer, "$-");
    asked.pass();
    forked.await();
    Impostor::say(peer, "1\r\n");
  });
  RemoteStore store(server.options());
  std::jthread waiting([&] { store.find(key_of(sample)); });
  asked.await();
  // The child allocates nothing, since a sanitizer's allocator may have been locked at the fork.
  CHECK(Forked([&] {
          store.disconnect();
          return "unlocked";
        }).result() == "unlocked");
  forked.pass();
  waiting.join();
  CHECK(failures_of(store).empty());
}

}  // namespace oncejit::test
