// A fresh process for the tests of deployment, set up by its environment alone. FILE is the marked kernel.
//
//   fetch FILE TARGET   prints where the binary came from, and whether a compiler was loaded
//   launch FILE         prints the mark and the number of compiles
//   exit FILE HOW       ends during a background warm-up: by `return`, or by exit from `main`, a `thread` or
//                       the `progress` callback
//   late FILE           compiles, and prints what comes of asking for another binary in an atexit handler
#include <cstdio>
#include <fstream>
#include <future>
#include <sstream>
#include <thread>

#include "jit/deploy/marked_kernel.hpp"

namespace {

using namespace oncejit;

bool compiler_is_loaded() {
  std::stringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find("libnvrtc") != std::string::npos ||
         maps.str().find("libhiprtc") != std::string::npos;
}

void end_while_warming(Engine& engine, const Template& loaded, const std::string& how) {
  const auto first_item = std::make_shared<std::promise<void>>();
  const auto progress = [first_item, how](const WarmItem&, std::size_t done, std::size_t) {
    if (how == "progress") std::exit(0);
    if (done == 1) first_item->set_value();
  };
  const auto started = first_item->get_future();
  engine.warm_in_background(loaded.specializations(), {.targets = {Target("sm_90")}, .progress = progress});
  started.wait();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));  // into the next compile
  if (how == "main") std::exit(0);
  if (how == "thread") std::thread([] { std::exit(0); }).join();
}

void compile_now_and_at_exit(const Template& loaded) {
  static const Template kept = loaded;
  (void)std::atexit([] {
    try {
      kept.specialize({{"n", 2}}).compile(Target("sm_90"));
    } catch (const Error& error) {
      std::puts(error.what());
    }
  });
  kept.specialize({{"n", 1}}).compile(Target("sm_90"));
}

}  // namespace

int main(int count, char** values) try {
  const std::vector<std::string> arguments(values + 1, values + count);
  Engine engine;
  const Template loaded = engine.load(arguments.at(1));
  const Kernel kernel = loaded.specialize({{"n", 1}});
  if (arguments[0] == "fetch") {
    const std::string outcome(name_of(kernel.compile(Target(arguments.at(2))).outcome));
    std::printf("%s, %s", outcome.c_str(), compiler_is_loaded() ? "compiler loaded" : "no compiler");
  } else if (arguments[0] == "launch") {
    const int mark = test::mark_of(engine, kernel);
    std::printf("%d, %d compiles", mark, static_cast<int>(engine.counters().compiles));
  } else if (arguments[0] == "late") {
    compile_now_and_at_exit(loaded);
  } else {
    end_while_warming(engine, loaded, arguments.at(2));
  }
  return 0;
} catch (const std::exception& error) {
  (void)std::fputs(error.what(), stderr);
  return 1;
}
