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

struct CommandLine {
  CommandLine() {
    app.add_flag("--version", version, "Print the version");
    app.set_help_flag();
    app.require_subcommand(0, 1);
    app.get_formatter()->column_width(28);
  }

  /// The subcommand, and the arguments for its options to fill.
  template <class Arguments>
  std::pair<CLI::App&, Arguments&> add(const char* name, void (*run)(Session&, const Arguments&),
                                       const char* group, const char* summary, const char* examples) {
    const auto arguments = std::make_shared<Arguments>();
    CLI::App& command =
        *app.add_subcommand(name, summary)->group(group)->footer(format("Examples:{}", examples));
    command.callback([=, this] { chosen = [=](Session& session) { run(session, *arguments); }; });
    return {command, *arguments};
  }

  CLI::App app{"Compiles GPU kernel templates once, for every shape.", "oncejit"};
  Options options;
  bool json = false;
  bool version = false;
  Colour colour = Colour::automatic;
  std::function<void(Session&)> chosen;

  /// Each command gets them too, so that its help lists them, after its own.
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
    for (CLI::App* below : command.get_subcommands(nullptr)) add_global_options(*below);
  }
};

/// An option that takes one value each time it is given.
template <class Value>
CLI::Option* option(CLI::App& command, const char* name, const char* placeholder, Value& value,
                    const char* help) {
  return command.add_option(name, value, help)->option_text(placeholder)->allow_extra_args(false);
}

CLI::Range at_least(int least) { return {least, std::numeric_limits<int>::max()}; }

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
  {
    auto [command, arguments] = line.add("kernels", kernels, group, "Show templates' domains and bounds", R"(
  oncejit kernels
  oncejit kernels scale.cu -I include)");
    command.add_option("TEMPLATE", arguments.names, "Files or built-ins; by default every built-in")
        ->option_text("...");
    option(command, "-I", "DIR", arguments.include_dirs, "Look for headers there too");
  }
}

void add_key(CLI::App& command, const char* name, std::string& key) {
  option(command, name, " ", key, "An entry's key, or its first 4 or more digits")->required();
}

void add_inspecting_commands(CommandLine& line) {
  const char* const group = "Inspect";
  {
    auto [command, arguments] = line.add("list", list, group, "List the cache's entries", R"(
  oncejit list --template rope --target sm_90 --set T=bf16
  oncejit list --reason source --reason header
  oncejit list --sort compile-time --limit 10)");
    option(command, "--template", "NAME", arguments.templates, "Only of this template");
    option(command, "--target", "TARGET", arguments.targets, "Only for this target");
    option(command, "--set", "NAME=VALUE", arguments.settings, "Only with this parameter value");
    option(command, "--reason", "REASON", arguments.reasons, "Only if compiled for this reason")
        ->check(CLI::IsMember(std::vector<std::string>(reason_names.begin(), reason_names.end())));
    option(command, "--sort", "ORDER", arguments.sort,
           "used (the default), created, size, compile-time,\ntemplate, target, reason or key")
        ->check(CLI::IsMember(list_orders()));
    command.add_flag("--reverse", arguments.reverse, "Turn the order round");
    option(command, "-n,--limit", "N", arguments.limit, "Only the first N")->check(at_least(0));
  }
  {
    auto [command, arguments] = line.add("show", show, group, "Show one entry", R"(
  oncejit show 3f9a
  oncejit show 3f9a --disassembly | grep mma)");
    add_key(command, "KEY", arguments.key);
    command.add_flag("--source", arguments.source, "Print the source that was compiled");
    command.add_flag("--disassembly", arguments.disassembly, "Print the PTX (NVIDIA) or disassembly (AMD)");
  }
  {
    auto [command, key] =
        line.add("why", why, group, "Say why an entry was compiled", "\n  oncejit why 3f9a");
    add_key(command, "KEY", key);
  }
  {
    auto [command, arguments] =
        line.add("diff", diff, group, "Show what makes two entries different", "\n  oncejit diff 3f9a 81c0");
    add_key(command, "BEFORE", arguments.before);
    add_key(command, "AFTER", arguments.after);
  }
  {
    auto [command, arguments] = line.add("stats", stats, group, "Count launches, hits and compiles", R"(
  oncejit stats --zero && ./tests && oncejit stats --max-compiles 4
  oncejit stats --prometheus > oncejit.prom)");
    option(command, "--max-compiles", "N", arguments.max_compiles, "Fail if there were more")
        ->check(at_least(0));
    command.add_flag("-z,--zero", arguments.zero, "Then set the counters to zero");
    command.add_flag("--prometheus", arguments.prometheus, "Print Prometheus' text format");
  }
}

void add_upkeep_commands(CommandLine& line) {
  const char* const group = "Look after the cache";
  {
    auto [command, arguments] = line.add("verify", verify, group, "Check every entry; fail on damage", R"(
  oncejit verify
  oncejit verify --repair)");
    command.add_flag("--repair", arguments.repair, "Remove the damaged entries");
  }
  {
    auto [command, arguments] = line.add("prune", prune, group, "Remove the least recently used entries", R"(
  oncejit prune --max-size 500M
  oncejit prune --unused-for 30d --dry-run)");
    option(command, "--max-size", "SIZE", arguments.max_size,
           "How much to keep; by default the cache's limit");
    option(command, "--unused-for", "TIME", arguments.unused_for,
           "Also what was not used for 90m, 12h, 30d, ...");
    command.add_flag("--dry-run", arguments.dry_run, "Only say what would go");
  }
  line.add("clear", clear, group, "Remove every entry", "\n  oncejit clear");
  line.add("doctor", doctor, group, "Check the options, cache, compilers and GPUs", "\n  oncejit doctor");
}

void add_deploying_commands(CommandLine& line) {
  const char* const group = "Deploy";
  {
    auto [command, arguments] = line.add("warm", warm, group, "Compile ahead of time, with no GPU", R"(
  oncejit warm kernels.json --target sm_90 --target gfx942
  oncejit warm rope --target sm_90 --set T=bf16 --set T=f16
  oncejit warm scale.cu --target sm_100 --jobs 4)");
    command.add_option("INPUT", arguments.inputs, "Manifests (.json), template files or built-ins")
        ->option_text("...")
        ->required();
    option(command, "--target", "TARGET", arguments.targets, "By default the manifest's, else the GPUs'");
    option(command, "--set", "NAME=VALUE", arguments.settings, "Only this value; by default every value");
    add_template_options(command, arguments);
    option(command, "-j,--jobs", "N", arguments.jobs, "Compiles at a time; by default one a core")
        ->check(at_least(1));
  }
  {
    auto [command, arguments] = line.add("pack", pack, group, "Write cache entries to a bundle", R"(
  oncejit pack kernels.bundle
  oncejit pack h100.bundle --manifest kernels.json --target sm_90)");
    option(command, "FILE", " ", arguments.bundle, "The bundle to write")->required();
    option(command, "--manifest", "FILE", arguments.manifests,
           "Only what it names, all of which must be cached");
    option(command, "--target", "TARGET", arguments.targets, "Only for this target");
  }
  {
    auto [command, bundle] = line.add("unpack", unpack, group, "Install a bundle; it needs no compiler",
                                      "\n  oncejit unpack kernels.bundle --cache-dir /opt/app/cache");
    option(command, "FILE", " ", bundle, "A bundle is code: unpack only what you would run")->required();
  }
}

void add_tuning_commands(CommandLine& line) {
  const char* const group = "Tune";
  {
    auto [command, arguments] = line.add("tune", tune, group, "Find the best tunable values on this GPU", R"(
  oncejit tune rope --set T=bf16 --set head_dim=128
  oncejit tune scale.cu --set T=f32 --shape n=4096 --shape n=50000000 \
      --grid 'cdiv(n, block_size)' --block block_size \
      --arg n --arg n --arg 2.5 --arg n)");
    option(command, "TEMPLATE", " ", arguments.name, "A file, or the name of a built-in template")
        ->required();
    option(command, "--set", "NAME=VALUE", arguments.settings, "Only this value; by default every value");
    add_template_options(command, arguments);
    option(command, "--shape", "NAME=N,...", arguments.shapes, "Sizes to measure on; give a spread of them");
    option(command, "--entry", "NAME", arguments.entry, "The entry point; by default the first");
    option(command, "--grid", "X[,Y[,Z]]", arguments.grid, "From the shape's and the parameters' names");
    option(command, "--block", "X[,Y[,Z]]", arguments.block, "Likewise");
    option(command, "--shared-bytes", "N", arguments.shared_bytes, "Likewise; 0 by default");
    option(command, "--arg", "N", arguments.launch_arguments,
           "For each of the kernel's parameters: a number's\nvalue, or a pointer's count of elements");
    option(command, "--rounds", "N", arguments.rounds, "How often each candidate is timed; 15")
        ->check(at_least(5));
    option(command, "--tolerance", "SHARE", arguments.tolerance, "How far floats may be from the default's");
    option(command, "-j,--jobs", "N", arguments.jobs, "Compiles at a time; by default one a core")
        ->check(at_least(1));
  }
  {
    auto [command, arguments] = line.add("tunings", tunings, group, "List the stored results of tuning", R"(
  oncejit tunings
  oncejit tunings scale.cu --candidates)");
    command.add_option("TEMPLATE", arguments.names, "Only these, and whether their results still apply")
        ->option_text("...");
    add_template_options(command, arguments);
    command.add_flag("--candidates", arguments.candidates, "Show how each candidate fared");
  }
}

int run(int count, char** words) {
  CommandLine line;
  add_compiling_commands(line);
  add_inspecting_commands(line);
  add_upkeep_commands(line);
  add_deploying_commands(line);
  add_tuning_commands(line);
  line.add_global_options(line.app);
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
        format("{}\nSee `oncejit {}--help`.", *mistake, given.empty() ? "" : given[0]->get_name() + " "));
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
