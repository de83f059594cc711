// The entries and the leases on a server.
#include <catch2/generators/catch_generators.hpp>

#include "cache/entry_format.hpp"
#include "cache/remote_store_fixture.hpp"

namespace oncejit::test {
namespace {
const std::string sample_name = name_on_server("entry", key_of(sample));
}

TEST_CASE("a remote entry comes back whole, and lasts from its latest use", "[remote]") {
  const auto server = start_redis();
  RemoteStore store(with_remote(server.url()));
  CHECK_FALSE(store.find(key_of(sample)).binary);
  const Binary large = sample_binary(64, "rope", 3'000'000);
  store.put(large);
  store.put(sample);
  CHECK(store.find(key_of(large)).binary == large);
  CHECK(store.find_any(sample.record.request.digest()).binary == sample);

  const auto hours_left = [&] { return std::lround(std::stod(server.ask({"TTL", sample_name})) / 3600); };
  CHECK(hours_left() == 24);
  server.ask({"EXPIRE", sample_name, "3600"});
  CHECK(store.find(key_of(sample)).binary == sample);
  CHECK(hours_left() == 24);
  CHECK(failures_of(store).empty());
}

TEST_CASE("among writers the longest expiry holds, whichever comes first", "[remote]") {
  const auto server = start_redis();
  const auto [expiry, days] = GENERATE(table<std::chrono::milliseconds, long>({{0ms, 0}, {240h, 10}}));
  Options lasting = with_remote(server.url());
  lasting.remote_expiry = expiry;
  RemoteStore patient(lasting);
  RemoteStore hasty(with_remote(server.url()));
  if (GENERATE(false, true)) hasty.put(sample);
  patient.offer(sample);
  CHECK(hasty.find(key_of(sample)).binary == sample);
  hasty.put(sample);
  for (const std::string& name : {sample_name, "oncejit:1:digest:" + sample.record.request.digest().hex()}) {
    const std::string left = server.ask({"TTL", name});
    CHECK((days == 0 ? left == "-1" : std::lround(std::stod(left) / 86400) == days));
  }
}

TEST_CASE("an unsigned, altered or swapped remote entry is never loaded", "[remote]") {
  const auto server = start_redis();
  RemoteStore store(with_remote(server.url()));
  const Binary other = sample_binary(64);
  store.put(sample);
  store.put(other);
  const std::string good = server.ask({"GET", sample_name});

  std::vector<std::string> forgeries{"", cache::encode_entry(sample), std::string(32, '\0') + good.substr(32),
                                     good + '\0',
                                     server.ask({"GET", name_on_server("entry", key_of(other))})};
  std::mt19937 random(8);
  for (int i = 0; i < 40; ++i) {
    forgeries.push_back(good.substr(0, random() % good.size()));
    char& byte = forgeries.emplace_back(good)[i < 4 ? 10 * i : random() % good.size()];
    byte = static_cast<char>(byte ^ (1 << (random() % 8)));
  }
  Options stranger = with_remote(server.url());
  stranger.remote_secret = "another secret";
  RemoteStore(stranger).put(sample);
  forgeries.push_back(server.ask({"GET", sample_name}));

  const auto check_refused = [](const cache::Found& found) {
    CHECK_FALSE(found.binary);
    CHECK_THAT(found.damage, ContainsSubstring("its signature is wrong"));
  };
  for (const auto& forgery : forgeries) {
    server.ask({"SET", sample_name, forgery});
    check_refused(store.find(key_of(sample)));
  }
  server.ask({"DEL", sample_name});
  server.ask({"RPUSH", sample_name, good});
  check_refused(store.find(key_of(sample)));
  const Digest digest = sample.record.request.digest();
  server.ask({"SET", name_on_server("digest", digest),
              server.ask({"GET", name_on_server("digest", other.record.request.digest())})});
  check_refused(store.find_any(digest));

  store.offer(sample);
  CHECK(store.find_any(digest).binary == sample);
}

TEST_CASE("a full server is still read from, and draws one complaint", "[remote]") {
  const auto server = start_redis();
  RemoteStore store(with_remote(server.url()));
  store.put(sample);
  auto lease = store.lease(key_of(sample), never);
  server.ask({"CONFIG", "SET", "maxmemory", "1"});
  store.put(sample_binary(64));
  CHECK_THAT(failures_of(store), ContainsSubstring("is not written to for 600 s: it refused SET: OOM"));
  CHECK_FALSE(store.lease(key_of(sample_binary(64)), never));
  CHECK(store.find(key_of(sample)).binary == sample);
  lease.reset();
  CHECK(server.ask({"EXISTS", name_on_server("lease", key_of(sample))}) == "0");
  CHECK(failures_of(store).empty());
}

TEST_CASE("a lease has one holder, who renews it and releases no other's", "[remote]") {
  const auto server = start_redis();
  Options options = with_remote(server.url());
  const std::string name = name_on_server("lease", key_of(sample));
  SECTION("one holder") {
    RemoteStore store(options);
    auto lease = store.lease(key_of(sample), never);
    REQUIRE(lease);
    int polls = 0;
    CHECK_FALSE(store.lease(key_of(sample), [&] { return ++polls == 3; }));
    options.lock_timeout = 5ms;
    CHECK_FALSE(RemoteStore(options).lease(key_of(sample), never));
    server.ask({"SET", name, "a later holder"});
    lease.reset();
    CHECK(server.ask({"GET", name}) == "a later holder");
  }
  SECTION("renewal") {
    options.remote_timeout = 50ms;
    options.remote_pause = 0ms;
    RemoteStore store(options);
    const auto renewed = [&] {
      return server.ask({"INFO", "commandstats"}).find("cmdstat_pexpire") != std::string::npos;
    };
    // On a busy machine so short a lease can lapse first, and is then taken again.
    for (const auto end = std::chrono::steady_clock::now() + 1min;
         !renewed() && std::chrono::steady_clock::now() < end;) {
      const auto lease = store.lease(key_of(sample), never);
      while (server.ask({"EXISTS", name}) == "1" && !renewed()) std::this_thread::sleep_for(5ms);
    }
    CHECK(renewed());
  }
}

}  // namespace oncejit::test
