// The command's HIPRTC worker, when it is missing or broken and when either process is killed.
#include <csignal>
#include <thread>

#include "tools/cli_fixture.hpp"

namespace oncejit::test {
namespace {

namespace fs = std::filesystem;

struct WorkerFixture : CliFixture {
  WorkerFixture() {
    require_compiler(Platform::hip);
    write("scale.cu", scale_source);
    fs::create_directories(path() / "temporary");
    environment["TMPDIR"] = path() / "temporary";
  }

  /// The command then uses a copy of the library, which has `script` for its worker, or none.
  void replace_worker(const std::string& script) {
    use_library(library());
    environment["REAL"] = build_dir() / "oncejit-hiprtc";
    if (!script.empty())
      fs::permissions(write("copy/oncejit-hiprtc", "#!/bin/sh\n" + script), fs::perms::owner_all);
  }

  const Words words{"compile", "scale.cu", "--set", "T=f32", "--target", "gfx90a", "-o", "scale.co"};
};

}  // namespace

TEST_CASE_METHOD(WorkerFixture,
                 "where no worker starts, HIPRTC gives the same code in the process and says so", "[cli]") {
  CHECK(run(words).errors.empty());
  const std::string from_worker = base::read_file(path() / "scale.co", 1U << 20U);
  fs::remove_all(cache_dir());
  fs::remove(path() / "scale.co");
  replace_worker(GENERATE("", "exit 1"));
  CHECK_THAT(run(words).errors,
             ContainsSubstring("inside this process") && ContainsSubstring("oncejit-hiprtc"));
  CHECK((base::read_file(path() / "scale.co", 1U << 20U) == from_worker));
}

TEST_CASE_METHOD(WorkerFixture, "a killed worker is replaced once, and the template is not blamed", "[cli]") {
  replace_worker("printf '>'; kill -9 $$");
  CHECK_THAT(error(words), ContainsSubstring("status 137") && !ContainsSubstring("does not compile"));
  const std::string ending = GENERATE("kill -9 $$", "exit 0");  // the second is how a hang-up ends it
  replace_worker("[ -e killed ] && exec \"$REAL\"; touch killed; printf '>'; " + ending);
  const auto finished = run(words);
  CHECK(finished.status == 0);
  CHECK(finished.errors.empty());
}

TEST_CASE_METHOD(WorkerFixture, "a worker ends with its host, and leaves no file", "[cli]") {
  // Once the worker has begun this, it would go on for minutes.
  write("scale.cu", std::string(scale_source) + R"(
constexpr int spin(int sum) { for (int i = 0; i < 200000; ++i) sum ^= i; return sum; }
template <int n> constexpr int spun = spin(n) + spun<2 * n> + spun<2 * n + 1>;
template <int n> requires (n > 1024) constexpr int spun<n> = 0;
static_assert(spun<1> != 1);)");
  const auto comes_true = [](auto condition) {
    for (int i = 0; i < 3000 && !condition(); ++i) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return condition();
  };
  base::Process host(command(words));
  REQUIRE(comes_true([&] {
    const fs::directory_iterator folder(path() / "temporary");
    return folder != fs::directory_iterator() && !fs::is_empty(*folder);
  }));
  ::kill(host.id(), SIGKILL);
  host.wait();
  CHECK(comes_true([&] { return fs::is_empty(path() / "temporary"); }));
}

}  // namespace oncejit::test
