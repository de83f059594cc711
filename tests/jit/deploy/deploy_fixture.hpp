#pragma once

#include <atomic>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <oncejit/cache.hpp>

#include "base/process.hpp"
#include "base/text.hpp"
#include "cache/cache_fixture.hpp"
#include "jit/deploy/marked_kernel.hpp"
#include "support/forked.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {

inline const Target hopper("sm_90");

template <class Call>
Error refusal_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  FAIL("it was not refused");
  return {Errc::invalid_argument, ""};
}

/// Holds the first compile at its start, where it has the key's lock, until `release` is passed.
struct CompileGate {
  Baton reached;
  Baton release;
  std::atomic<bool> used{false};

  Options applied_to(Options options) {
    options.on_event = [this](const Event& event) {
      if (event.kind != Event::Kind::compile_started || used.exchange(true)) return;
      reached.pass();
      release.await();
    };
    return options;
  }
};

/// While it lives, everyone may read a folder and only root may change it.
class ReadOnlyTree {
 public:
  explicit ReadOnlyTree(std::filesystem::path top) : top_(std::move(top)) { set_folders(0555); }
  ~ReadOnlyTree() { set_folders(0755); }
  ReadOnlyTree(const ReadOnlyTree&) = delete;
  ReadOnlyTree& operator=(const ReadOnlyTree&) = delete;

 private:
  void set_folders(int mode) const {
    using std::filesystem::perms;
    permissions(top_, perms(mode));
    for (const auto& item : std::filesystem::recursive_directory_iterator(top_))
      permissions(item, perms(item.is_directory() ? mode : 0444));
  }

  std::filesystem::path top_;
};

struct DeployFixture : Sandbox {
  DeployFixture() { require_compiler(Platform::cuda); }

  [[nodiscard]] std::filesystem::path manifest_file() const { return path() / "kernels.json"; }

  /// A manifest of mark.cu, which is written too.
  [[nodiscard]] Manifest manifest_of(std::string_view specializations) const {
    write("mark.cu", mark_source);
    const auto text = base::format(
        R"({{"oncejit_manifest": 1, "templates": [{{"file": "mark.cu", "specializations": [{}]}}]}})",
        specializations);
    return Manifest::read(write(manifest_file(), text));
  }

  /// Runs tests/programs/deployed.cpp on the sandbox's cache, with none of the caller's settings.
  [[nodiscard]] base::Finished run_deployed(std::vector<std::string> arguments,
                                            decltype(base::Command::environment) variables) const {
    arguments.insert(arguments.begin(), build_dir() / "oncejit_deployed");
    for (const char* name : {"CACHE_MAX_SIZE", "CACHE_SHARED", "EMULATE", "FROZEN", "LOG", "RECORD", "REMOTE",
                             "READ_ONLY_CACHES"})
      variables.emplace(std::string("ONCEJIT_") + name, std::nullopt);
    variables.emplace("ONCEJIT_CACHE_DIR", cache_dir());
    return base::run({.arguments = arguments, .environment = variables});
  }
};

}  // namespace oncejit::test
