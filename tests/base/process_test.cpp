#include "base/process.hpp"

#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using Catch::Matchers::ContainsSubstring;
namespace base = oncejit::base;

TEST_CASE("a program's status, output and errors come back apart, however long") {
  const auto finished = base::run({{"sh", "-c", "head -c 300000 /dev/zero; echo problem >&2; exit 3"}});
  CHECK(finished.status == 3);
  CHECK(finished.output.size() == 300000);
  CHECK(finished.errors == "problem\n");
}

TEST_CASE("a program gets its arguments as text, and the folder and variables asked for") {
  const base::TemporaryDir dir;
  base::write_file(dir.path() / "a b;$HOME", "content");
  CHECK(base::run({.arguments = {"cat", "a b;$HOME"}, .working_dir = dir.path()}).output == "content");
  CHECK(base::run({{"printenv", "PATH"}}).status == 0);
  CHECK(base::run({{"printenv", "PATH"}, {{"PATH", "changed"}}}).output == "changed\n");
  CHECK(base::run({{"printenv", "PATH"}, {{"PATH", std::nullopt}}}).status == 1);
  CHECK(base::run({{"printenv"}, {{"ONLY", "this"}}, false}).output == "ONLY=this\n");
}

TEST_CASE("a program that cannot start is an error that names it") {
  CHECK_THROWS_WITH(base::run({{"oncejit-no-such-program"}}),
                    ContainsSubstring("run oncejit-no-such-program"));
}

TEST_CASE("a signal shows in a program's status, and a program nobody waits for is ended") {
  base::Process signalled({{"sleep", "100"}});
  ::kill(signalled.id(), SIGKILL);
  CHECK(signalled.wait().status == 128 + SIGKILL);
  const pid_t abandoned = base::Process({{"sleep", "100"}}).id();
  CHECK(::kill(abandoned, 0) == -1);
}
