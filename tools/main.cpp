// The command line. This is the one file that compiles CLI11.
#include <clocale>
#include <csignal>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "commands.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

class CommandLine {
 public:
  CommandLine() {
    app.add_flag("--version", version, "Print the version");
    app.require_subcommand(0, 1);
    app.get_formatter()->column_width(28);
    add_global_options(app);
  }

  /// The subcommand, and the arguments for its options to fill.
  template <class Arguments>
  std::pair<CLI::App&, Arguments&> add(const char* name, void (*run)(Session&, const Arguments&),
                                       const char* group, const char* summary, const char* examples) {
    const auto arguments = std::make_shared<Arguments>();
    CLI::App& command =
        *app.add_subcommand(name, summary)->group(group)->footer(format("Examples:{}", examples));
    command.callback([=, this] { chosen = [=](Session& session) { run(session, *arguments); }; });
    add_global_options(command);
    return {command, *arguments};
  }

  CLI::App app{"Compiles GPU kernel templates once, for every shape, and looks after their cache.",
               "oncejit"};
  Options options;
  bool json = false;
  bool version = false;
  Colour colour = Colour::automatic;
  std::function<void(Session&)> chosen;

 private:
  void add_global_options(CLI::App& command) {
    const char* const group = "Global options";
    command.set_help_flag("-h,--help", "Print this help")->group(group);
    command.add_flag("--json", json, "Print JSON, and nothing else, on standard output")->group(group);
    const auto set_dir = [this](const std::string& dir) { options.cache_dir = dir; };
    command.add_option_function<std::string>("--cache-dir", set_dir, "The cache folder (ONCEJIT_CACHE_DIR)")
        ->option_text("DIR")
        ->group(group);
    const auto set_colour = [this](const std::string& when) {
      colour = when == "auto" ? Colour::automatic : when == "always" ? Colour::always : Colour::never;
    };
    command.add_option_function<std::string>("--color", set_colour, "auto, always or never")
        ->check(CLI::IsMember({"auto", "always", "never"}))
        ->option_text("WHEN")
        ->group(group);
  }
};

/// An option that takes one value each time it is given.
template <class Value>
CLI::Option* option(CLI::App& command, const char* name, const char* placeholder, Value& value,
                    const char* help) {
  return command.add_option(name, value, help)->option_text(placeholder)->allow_extra_args(false);
}

CLI::Validator at_least(int least) { return CLI::Range(least, std::numeric_limits<int>::max()); }

void add_template_options(CLI::App& command, TemplateArguments& arguments) {
  option(command, "-I", "DIR", arguments.include_dirs, "Look for headers there too");
  option(command, "-D", "NAME[=VALUE]", arguments.macros, "Define a macro");
  option(command, "--option", "OPTION", arguments.options, "A compiler option, such as --use_fast_math");
}

void add_compiling_commands(CommandLine& line) {
  const char* const group = "Compile";
  {
    auto [command, arguments] =
        line.add("demo", demo, group, "Run RoPE over changing shapes; count the compiles", R"(
  oncejit demo
  oncejit demo --steps 5000 --json)");
    option(command, "--steps", "N", arguments.steps, "1000 on a GPU, 100 on the emulator")
        ->check(at_least(1));
  }
  {
    auto [command, arguments] = line.add("compile", compile, group, "Get one binary through the cache", R"(
  oncejit compile scale.cu --target gfx942 --set T=f32 -I include -o scale.co
  oncejit compile rope --target sm_90 --set T=bf16 --set head_dim=128 \
      --set interleaved=false)");
    option(command, "TEMPLATE", " ", arguments.name, "A file, or the name of a built-in template")
        ->required();
    option(command, "--target", "TARGET", arguments.target, "Such as sm_90 or gfx942; by default the GPU's");
    option(command, "--set", "NAME=VALUE", arguments.settings, "A parameter's value");
    add_template_options(command, arguments);
    option(command, "-o,--output", "FILE", arguments.output, "Write the machine code there");
  }
}

int run(int count, char** words) {
  CommandLine line;
  add_compiling_commands(line);
  line.app.footer(R"(Examples:
  oncejit demo                    See one compile serve every shape
  oncejit list --reason options   Find what a changed option recompiled
  oncejit why 3f9a                Explain one compile; any unique prefix will do
  oncejit stats --max-compiles 4  Fail a CI job that compiled too much
  oncejit warm --help             A command's options and examples)");

  std::optional<std::string> mistake;
  try {
    line.app.parse(count, words);
  } catch (const CLI::CallForHelp&) {
    line.chosen = [&](Session& session) { session.out.lines(line.app.help()); };
  } catch (const CLI::ParseError& error) {
    mistake = error.what();
  }
  if (!line.chosen && !line.version && !mistake) mistake = "no command was given";

  Session session(line.options, line.json, line.colour);
  if (mistake) {
    const auto given = line.app.get_subcommands();
    session.fail(
        format("{}; see `oncejit {}--help`", *mistake, given.empty() ? "" : given[0]->get_name() + " "));
    return usage_status;
  }
  try {
    if (!line.version) {
      line.chosen(session);
    } else if (line.json) {
      session.out.json(Json::object({{"version", ONCEJIT_VERSION}}));
    } else {
      session.out.line("oncejit " ONCEJIT_VERSION);
    }
    session.out.flush();
  } catch (const ClosedPipe&) {
    return 128 + SIGPIPE;  // as if the signal had not been ignored
  } catch (const std::exception& error) {
    session.fail(error.what());
  }
  return session.failed() ? failure_status : 0;
}

}  // namespace
}  // namespace oncejit::cli

int main(int count, char** words) {
  (void)std::setlocale(LC_CTYPE, "C.UTF-8");
  return oncejit::cli::run(count, words);
}
