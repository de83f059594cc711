#include "cache/remote/address.hpp"
#include "cache/remote_store_fixture.hpp"

namespace oncejit::test {

TEST_CASE("a remote's address is read whole and named without its login", "[remote]") {
  const auto address = cache::Address::parse("REDISS://ci:p@s/s:w%25%2fd@Cache.internal:7000/3");
  CHECK(std::tie(address.user, address.password) == std::tuple("ci", "p@s/s:w%/d"));
  CHECK(address.name() == "rediss://cache.internal:7000/3");
  CHECK(cache::Address::parse("redis://alone@host").password == "alone");
  CHECK(remote_name("valkey://:hunter2@[::1]") == "redis://[::1]:6379/0");
  CHECK(remote_name(" redis://[::1]:1/\n") == "redis://[::1]:1/0");

  for (const char* wrong :
       {"hunter2", "http://:hunter2@host", "redis://:hunter2", "redis://user:hunter2", "redis://:hunter2@",
        "redis://:hunter2@host:65536", "redis://:hunter2@host:0", "redis://:hunter2%@host",
        "redis://:hunter2%4@host", "redis://host/hunter2", "redis://host?password=hunter2",
        "redis://:hunter2@[::1", "redis://:hunter2@[::1]80", "redis:/"}) {
    INFO(wrong);
    CHECK_THROWS_WITH(remote_name(wrong),
                      ContainsSubstring("ONCEJIT_REMOTE: ") && !ContainsSubstring("hunter2"));
  }
}

TEST_CASE("a length of time is read as people write it", "[remote]") {
  CHECK(parse_duration("2s\n") == 2s);
  CHECK(parse_duration(" 0\r\n") == 0s);
  CHECK(parse_duration("1.1 s") == 1100ms);
  CHECK(parse_duration("1h30m") == 90min);
  CHECK(parse_duration("2w 1d 10min 5sec 7ms") == 360h + 10min + 5007ms);
  for (const char* wrong :
       {"", "5", "s", "1M", "-1s", "1h30", "1h-5m", "2 months", "nans", "infd", "9999999999999w"}) {
    INFO(wrong);
    CHECK_THROWS_WITH(parse_duration(wrong), ContainsSubstring("is not a length of time"));
  }
}

TEST_CASE("the remote does not start without a secret or with settings that cannot hold", "[remote]") {
  const ReservedPort unused;
  Options options = with_remote(base::format("redis://:hunter2@127.0.0.1:{}", unused.number()));
  const auto [change, advice] = GENERATE(table<void (*)(Options&), const char*>({
      {[](Options& it) { it.remote_secret = " \n"; }, "set ONCEJIT_REMOTE_SECRET"},
      {[](Options& it) { it.remote_timeout = 0ms; }, "give 1ms to 1h"},
      {[](Options& it) { it.remote_ca = "/ca.pem"; }, "with rediss://"},
      {[](Options& it) { it.remote_certificate = "-----BEGIN PRIVATE KEY-----\nhunter2"; },
       "the file's path"},
  }));
  change(options);
  CHECK_THROWS_WITH(RemoteStore(options), ContainsSubstring(advice) && !ContainsSubstring("hunter2"));
}

}  // namespace oncejit::test
