#include "support/rerun.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>

#include "base/environment.hpp"

namespace oncejit::test {

std::optional<base::Finished> rerun_in_new_process(decltype(base::Command::environment) environment) {
  if (base::environment("ONCEJIT_TEST_RERUN")) return std::nullopt;
  environment["ONCEJIT_TEST_RERUN"] = "1";
  std::string name;
  for (const char letter : Catch::getResultCapture().getCurrentTestName()) {
    if (letter == ',') name += '\\';
    name += letter;
  }
  auto finished = base::run({{std::filesystem::read_symlink("/proc/self/exe"), name}, environment});
  INFO(finished.output << finished.errors);
  REQUIRE(finished.status == 0);
  return finished;
}

}  // namespace oncejit::test
