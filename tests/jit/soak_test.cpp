#include <csignal>
#include <fstream>
#include <future>

#include "jit/deploy/deploy_fixture.hpp"

namespace oncejit::test {
namespace {

/// Runs a small soak, and sends `signal` to each of its workers as it appears. Signal 0 does nothing.
base::Finished soak_under(int signal) {
  const std::string hang_seconds = signal == SIGSTOP ? "1" : "90";
  base::Process soak({{build_dir() / "oncejit_soak", "--seconds", "1", "--processes", "3", "--threads", "2",
                       "--kernels", "1", "--hang-seconds", hang_seconds, "--seed", "1"}});
  const pid_t parent = soak.id();
  auto finished = std::async(std::launch::async, [&] { return soak.wait(); });
  while (finished.wait_for(std::chrono::milliseconds(2)) != std::future_status::ready) {
    std::ifstream children(base::format("/proc/{0}/task/{0}/children", parent));
    for (pid_t child = 0; children >> child;) {
      std::string name;
      std::ifstream(base::format("/proc/{}/comm", child)) >> name;
      if (name == "soak_worker") ::kill(child, signal);  // and not the host's compiler
    }
  }
  return finished.get();
}

TEST_CASE("the soak passes a sound cache, and fails for workers that hang or crash", "[soak]") {
  require_compiler(Platform::cuda);
  const auto [signal, verdict] =
      GENERATE(std::pair(0, " 0 hangs, 0 crashes\npassed"), std::pair(SIGSTOP, " hangs\n"),
               std::pair(SIGKILL, "ended with wait status 9"));
  const auto finished = soak_under(signal);
  CHECK_THAT(finished.output + finished.errors, ContainsSubstring(verdict));
  CHECK(finished.status == (signal == 0 ? 0 : 1));
}

}  // namespace
}  // namespace oncejit::test
