#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <oncejit/cache.hpp>

#include "base/process.hpp"
#include "base/text.hpp"
#include "cache/disk_store.hpp"
#include "support/sample_binary.hpp"
#include "support/sandbox.hpp"

namespace oncejit::test {

using Catch::Matchers::ContainsSubstring;
using Words = std::vector<std::string>;
using nlohmann::json;

/// Runs the real program in a sandbox, with none of the caller's settings but where the compilers are.
struct CliFixture : Sandbox {
  std::map<std::string, std::optional<std::string>> environment{{"ONCEJIT_CACHE_DIR", cache_dir()},
                                                                {"TERM", "xterm"}};

  CliFixture() {
    for (const char* name :
         {"ONCEJIT_CACHE_MAX_SIZE", "ONCEJIT_CACHE_SHARED", "ONCEJIT_EMULATE", "ONCEJIT_FROZEN",
          "ONCEJIT_RECORD", "ONCEJIT_STRICT", "ONCEJIT_LOG", "ONCEJIT_REMOTE", "ONCEJIT_REMOTE_SECRET",
          "ONCEJIT_READ_ONLY_CACHES", "ONCEJIT_TUNED", "NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"})
      environment[name] = std::nullopt;
  }

  [[nodiscard]] base::Command command(Words words) const {
    words.insert(words.begin(), build_dir() / "oncejit");
    return {.arguments = words, .environment = environment, .working_dir = path()};
  }
  /// For redirections: in `script`, `"$@"` is the program with its arguments.
  [[nodiscard]] base::Command in_shell(const std::string& script, const Words& words) const {
    base::Command shell = command(words);
    shell.arguments.insert(shell.arguments.begin(), {"sh", "-c", script, "sh"});
    return shell;
  }
  base::Finished run(const Words& words) const { return base::run(command(words)); }

  /// The standard output of a run that must succeed.
  std::string text(const Words& words) const {
    const auto finished = run(words);
    INFO(base::join(words, " ") << "\n" << finished.errors);
    REQUIRE(finished.status == 0);
    return finished.output;
  }
  json answer(Words words) const {
    words.emplace_back("--json");
    return json::parse(text(words));
  }
  /// The standard error of a run that must fail.
  std::string error(const Words& words, int status = 1) const {
    const auto finished = run(words);
    INFO(base::join(words, " ") << "\n" << finished.errors);
    REQUIRE(finished.status == status);
    return finished.errors;
  }

  static std::string library() { return base::read_file(build_dir() / "liboncejit.so", 1U << 30U); }
  /// From now on the program loads `bytes` as its library, from the folder `copy`.
  void use_library(std::string_view bytes) {
    environment["LD_LIBRARY_PATH"] = write("copy/liboncejit.so", bytes).parent_path();
  }

  [[nodiscard]] cache::DiskStore store() const { return cache::DiskStore({.dir = cache_dir()}); }
  /// Gives the key.
  std::string put(const Binary& binary) const {
    store().put(binary);
    return key_of(binary).hex();
  }
  [[nodiscard]] std::filesystem::path file_of(const std::string& key) const {
    return cache_dir() / "oncejit-v1/entries" / key.substr(0, 2) / key;
  }
  [[nodiscard]] Words listed(Words filters = {}) const {
    filters.insert(filters.begin(), "list");
    Words keys;
    for (const auto& entry : answer(filters)) keys.push_back(entry.at("key"));
    return keys;
  }
};

}  // namespace oncejit::test
