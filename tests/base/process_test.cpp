#include "base/process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/rerun.hpp"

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

#if __GLIBC_PREREQ(2, 34)
TEST_CASE("a program does not keep this process's files open") {
  const base::File inheritable(::open("/dev/null", O_RDONLY));
  const std::string link = "/proc/self/fd/" + std::to_string(inheritable.descriptor());
  CHECK(base::run({{"test", "-e", link}}).status == 1);
}
#endif

TEST_CASE("a program shares this process's group unless it is to have its own") {
  const base::Process shared({{"sleep", "100"}});
  const base::Process apart({.arguments = {"sleep", "100"}, .own_group = true});
  CHECK(::getpgid(shared.id()) == ::getpgrp());
  CHECK(::getpgid(apart.id()) == apart.id());
}

TEST_CASE("where SIGCHLD is ignored a program's output is whole, and the program does not inherit that") {
  if (oncejit::test::rerun_in_new_process()) return;
  (void)std::signal(SIGCHLD, SIG_IGN);
  const auto finished = base::run({{"sh", "-c", "sleep 0.05; echo last"}});
  CHECK(finished.status == base::Finished::lost);
  CHECK(finished.output == "last\n");
  const std::string ignored = base::run({{"sed", "-n", "s/^SigIgn://p", "/proc/self/status"}}).output;
  CHECK(((std::stoull(ignored, nullptr, 16) >> (SIGCHLD - 1)) & 1U) == 0);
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
