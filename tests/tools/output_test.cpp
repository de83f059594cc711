// What holds for every command: options, exit status, terminals and pipes.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/cli_fixture.hpp"

namespace oncejit::test {
namespace {

struct TerminalFixture : CliFixture {
  /// What a terminal of this width receives.
  [[nodiscard]] std::string on_terminal(unsigned short columns, const Words& words) const {
    const base::File terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    const winsize size{.ws_row = 24, .ws_col = columns};
    REQUIRE(::unlockpt(terminal.descriptor()) == 0);
    REQUIRE(::ioctl(terminal.descriptor(), TIOCSWINSZ, &size) == 0);
    base::Process program(
        in_shell(base::format(R"(exec "$@" >{} 2>&1)", ::ptsname(terminal.descriptor())), words));
    std::string received;
    std::array<char, 4096> part{};
    for (ssize_t count = 0; (count = ::read(terminal.descriptor(), part.data(), part.size())) > 0;)
      received.append(part.data(), count);
    REQUIRE(program.wait().status == 0);
    return received;
  }
};

}  // namespace

TEST_CASE_METHOD(CliFixture, "global options work before and after the command", "[cli]") {
  const auto key = put(sample_binary());
  environment["ONCEJIT_CACHE_DIR"] = path() / "other";
  CHECK(json::parse(text({"--json", "--cache-dir", "cache", "list"})).at(0).at("key") == key);
  CHECK(listed({"--cache-dir", "cache"}) == Words{key});
  CHECK(text({"--version"}) == "oncejit " + answer({"--version"}).at("version").get<std::string>() + "\n");
}

TEST_CASE_METHOD(CliFixture, "a mistake on the command line has status 2 and prints no JSON", "[cli]") {
  for (const Words& words :
       {Words{"--json"}, Words{"lsit"}, Words{"show", "--json"}, Words{"demo", "--steps", "0"},
        Words{"list", "--limit", "-1"}, Words{"list", "clear"}}) {
    const auto finished = run(words);
    CHECK(finished.status == 2);
    CHECK(finished.output.empty());
    CHECK_THAT(finished.errors, ContainsSubstring("--help"));
  }
}

TEST_CASE_METHOD(CliFixture, "every command's help has an example and fits 80 columns", "[cli]") {
  for (const std::string name : {"demo", "compile", "kernels", "list", "show", "why", "diff", "stats",
                                 "verify", "prune", "clear", "doctor", "warm", "pack", "unpack"}) {
    const std::string help = text({name, "--help"});
    CHECK_THAT(help, ContainsSubstring("Examples:\n  oncejit " + name));
    for (const auto line : base::split(help, "\n")) {
      INFO(line);
      CHECK(line.size() <= 80);
    }
  }
}

TEST_CASE_METHOD(CliFixture, "whatever bytes an entry holds, the JSON is valid and no control is printed",
                 "[cli]") {
  std::mt19937_64 random(7);
  Words keys{put(sample_binary(64, "a\033[2J\xc2\x9b\n\"\\\xff é"))};
  for (int i = 0; i < 6; ++i) keys.push_back(put(random_binary(random)));
  std::vector<Words> commands{{"list"}};
  for (const auto& key : keys)
    commands.insert(commands.end(),
                    {{"show", key}, {"show", key, "--source"}, {"why", key}, {"diff", keys[0], key}});
  for (const auto& words : commands) {
    CHECK(!answer(words).empty());
    const auto finished = run(words);
    const std::string printed = finished.output + finished.errors;
    CHECK(std::ranges::none_of(printed, [](unsigned char byte) {
      return (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7f || byte == 0xff;
    }));
  }
  CHECK_THAT(text({"list"}), ContainsSubstring(R"(a\x1b[2J\xc2\x9b\x0a"\\xff é)"));
}

TEST_CASE_METHOD(TerminalFixture, "a table fits the terminal, and is whole in a pipe", "[cli]") {
  Binary binary = sample_binary();
  const std::string option = "-D" + std::string(200, 'x');
  binary.record.request.options = {option};
  const auto key = put(binary);
  CHECK_THAT(text({"list"}), ContainsSubstring(option));

  const auto columns = GENERATE(as<unsigned short>(), 60, 80, 160);
  const std::string shown = on_terminal(columns, {"list", "--color", "never"});
  CHECK_THAT(shown, ContainsSubstring(key.substr(0, 12)) && ContainsSubstring("head_dim=128") &&
                        ContainsSubstring("…"));
  for (const auto line : base::split(shown, "\r\n"))
    CHECK(std::ranges::count_if(line, [](unsigned char byte) { return (byte & 0xc0U) != 0x80; }) <= columns);
}

TEST_CASE_METHOD(TerminalFixture, "colour follows the terminal, the environment and --color", "[cli]") {
  const auto coloured = [](const std::string& output) { return output.find('\033') != std::string::npos; };
  CHECK(coloured(on_terminal(80, {"stats"})));
  CHECK(!coloured(on_terminal(80, {"stats", "--json"})));
  CHECK(!coloured(text({"stats"})));
  environment["TERM"] = "dumb";
  CHECK(!coloured(on_terminal(80, {"stats"})));
  environment["CLICOLOR_FORCE"] = "1";
  CHECK(coloured(text({"stats"})));
  environment["NO_COLOR"] = "1";
  CHECK(!coloured(text({"stats"})));
  CHECK(coloured(text({"stats", "--color", "always"})));
}

TEST_CASE_METHOD(TerminalFixture, "warm draws a progress bar only on a terminal", "[cli]") {
  require_compiler(Platform::cuda);
  write("scale.cu", scale_source);
  const Words words{"warm", "scale.cu", "--target", "sm_90"};
  CHECK_THAT(on_terminal(80, words), ContainsSubstring("] 2/3 scale"));
  CHECK(run(words).errors.empty());
}

TEST_CASE_METHOD(CliFixture, "a closed pipe is no error, and a failed write is one", "[cli]") {
  Binary binary = sample_binary();
  binary.listing = std::string(1U << 20U, '\n');
  const Words words{"show", put(binary), "--disassembly"};
  CHECK(base::run(in_shell(R"("$@" | true)", words)).errors.empty());
  CHECK(base::run(in_shell(R"(trap '' PIPE; "$@" | true)", words)).errors.empty());

  const auto full = base::run(in_shell(R"("$@" >/dev/full)", {"stats"}));
  CHECK(full.status == 1);
  CHECK_THAT(full.errors, ContainsSubstring("cannot write to standard output"));
}

TEST_CASE_METHOD(CliFixture, "inspecting loads only the library and the language's run time", "[cli]") {
  const auto key = put(sample_binary());
  environment["LD_DEBUG"] = "files";
  for (const Words& words :
       {Words{"list"}, Words{"show", key}, Words{"stats"}, Words{"verify"}, Words{"kernels"}}) {
    const std::string loaded = run(words).errors;
    CHECK_THAT(loaded, ContainsSubstring("liboncejit"));
    for (const char* library : {"libcuda", "libnvrtc", "libhiprtc", "libfmt", "libspdlog"})
      CHECK_THAT(loaded, !ContainsSubstring(library));
  }
}

}  // namespace oncejit::test
