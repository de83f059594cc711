// The emulator's compiler: the host's C++ compiler, run on a job in a private folder.
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "jit/compilers/compiler.hpp"
#include "jit/compilers/elf.hpp"
#include "jit/compilers/options.hpp"
#include "jit/emulator/shared_declarations.hpp"
#include "jit/source/embedded.hpp"

namespace oncejit::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_host_file_bytes = std::size_t{1} << 30;
constexpr std::string_view vocabulary_folder = "emulator/";

/// The job's options come after these, so its own `-std` wins.
constexpr std::string_view host_flags =
    "-std=c++20 -O1 -pipe -shared -fPIC -fvisibility=hidden -nostdinc -nostdlib -Wl,-z,defs "
    "-I.oncejit/job -include .oncejit/emulator/cuda.hpp -fno-exceptions -fno-rtti -fno-threadsafe-statics "
    // Arithmetic and memory behave as a GPU's compiler has them, whichever processor this is.
    "-fno-strict-aliasing -ffp-contract=off -fno-math-errno -fsigned-char "
    // The handlers are in module.hpp.
    "-fsanitize=alignment,integer-divide-by-zero -fno-sanitize-recover=all "
    // A large frame must not step over its stack's guard page.
    "-fstack-clash-protection "
    // The engine reads constants out of the file, zeros too.
    "-fno-zero-initialized-in-bss "
    "-o .oncejit/module.so -x c++ .oncejit/job/.main.cpp";
constexpr std::string_view host_libraries = "-lm -lc -lgcc";

/// Names the file for diagnostics, whichever way the compiler came to it.
std::string host_text(const MemoryFile& file) {
  return base::format("#line 1 \"{}\"\n{}\n\n", file.name, emulator::respell_shared_declarations(file.text));
}

/// g++ quotes a line by opening the file that `#line` names, so that file must begin with its line 1.
std::string_view quoted_text(const MemoryFile& file) {
  constexpr std::string_view restart = "\n#line 1\n";
  const std::string_view text = file.text;
  const auto rest = text.substr(std::min(text.find('\n'), text.size()));
  return rest.starts_with(restart) ? rest.substr(restart.size()) : text;
}

void write_job(const fs::path& folder, const CompileJob& job, const std::vector<EntryPoint>& entry_points) {
  std::error_code reported_by_the_write;
  fs::create_directories(folder / ".oncejit" / vocabulary_folder, reported_by_the_write);
  for (const auto& file : embedded_files()) {
    if (file.name.starts_with(vocabulary_folder))
      base::write_file(folder / ".oncejit" / file.name, file.text);
  }
  const auto write = [&](const fs::path& file, std::string_view text) {
    fs::create_directories((folder / file).parent_path(), reported_by_the_write);
    base::write_file(folder / file, text);
  };
  const fs::path compiled = ".oncejit/job";
  write(job.main.name, quoted_text(job.main));
  for (const auto& header : job.headers) {
    write(header.name, quoted_text(header));
    write(compiled / header.name, host_text(header));
  }

  std::string main = host_text(job.main) + "#line 1 \"entry points\"\n";
  for (std::size_t i = 0; i < job.kernels.size(); ++i) {
    main += base::format(
        "extern \"C\" ONCEJIT_EXPORT void {}(void** oncejit_parameters) {{ "
        "::oncejit_emulator::call({}, oncejit_parameters); }}\n",
        entry_points[i].symbol, job.kernels[i]);
  }
  write(compiled / ".main.cpp", main);
}

/// Only what the compiler needs to start: variables such as CPATH would change the code but not the key.
base::Command host_command(const fs::path& compiler) {
  return {.arguments = {compiler},
          .environment = {{"PATH", base::environment("PATH")},
                          {"LD_LIBRARY_PATH", base::environment("LD_LIBRARY_PATH")}},
          .inherit_environment = false};
}

class HostCompiler final : public Compiler {
 public:
  using Compiler::Compiler;

  Compiled compile(const CompileJob& job) override {
    if (job.target.platform() != Platform::host) {
      base::fail(Errc::invalid_argument, "the host's compiler has no target {}; it knows emu32 and emu64",
                 job.target.name());
    }
    const std::uint64_t warp_size = job.target.name() == "emu64" ? 64 : 32;
    Compiled compiled{.known_targets = {"emu32", "emu64"}};
    for (std::size_t i = 0; i < job.kernels.size(); ++i) {
      compiled.entry_points.push_back(
          {.symbol = base::format("oncejit_entry_{}", i), .resources = {{"warp_size", warp_size}}});
    }
    const base::TemporaryDir folder;
    write_job(folder.path(), job, compiled.entry_points);

    auto command = host_command(toolchain().file);
    command.working_dir = folder.path();
    command.environment["TMPDIR"] = ".oncejit";
    auto& arguments = command.arguments;
    for (const auto flag : base::split(host_flags, " ")) arguments.emplace_back(flag);
    arguments.push_back(base::format("-DONCEJIT_EMULATOR={}", warp_size));
    arguments.insert(arguments.end(), job.options.begin(), job.options.end());
    for (const auto library : base::split(host_libraries, " ")) arguments.emplace_back(library);

    auto finished = base::run(command);
    const fs::path module = folder.path() / ".oncejit/module.so";
    // A host that ignores SIGCHLD gets no status. A compiler that fails leaves no output.
    if (finished.status == base::Finished::lost && ::access(module.c_str(), F_OK) == 0) finished.status = 0;
    if (finished.status != 0 && finished.errors.empty()) {
      base::fail(Errc::unavailable, "{} ended with status {} and no message; check it, or set ONCEJIT_CXX",
                 toolchain().file.native(), finished.status);
    }
    if (finished.status != 0) throw Error(Errc::compile_failed, finished.errors);
    compiled.code = base::read_file(module, most_host_file_bytes);
    compiled.log = std::move(finished.errors);
    return compiled;
  }
};

/// A link to ccache or its like is passed over: its content says nothing of the compiler behind it.
bool is_compiler_itself(const fs::path& file) {
  constexpr std::array<std::string_view, 4> launchers{"ccache", "sccache", "distcc", "icecc"};
  std::error_code missing;
  return fs::is_regular_file(file, missing) && ::access(file.c_str(), X_OK) == 0 &&
         std::ranges::count(launchers, fs::canonical(file, missing).filename().native()) == 0;
}

std::optional<fs::path> find_program(const fs::path& name) {
  if (name.has_parent_path()) {
    if (is_compiler_itself(name)) return fs::absolute(name);
    if (::access(name.c_str(), X_OK) != 0) return std::nullopt;
  }
  const std::string path = base::environment("PATH").value_or("/usr/bin:/bin");
  for (const fs::path folder : base::split(path, ":")) {
    if (is_compiler_itself(folder / name.filename())) return fs::absolute(folder / name.filename());
  }
  return std::nullopt;
}

fs::path locate_host_compiler() {
  if (const auto chosen = base::environment("ONCEJIT_CXX")) {
    if (auto file = find_program(*chosen)) return *file;
    base::fail(Errc::unavailable, "ONCEJIT_CXX is '{}', which is no program; name a g++ or a clang++",
               *chosen);
  }
  for (const char* name : {"c++", "g++", "clang++"}) {
    if (auto file = find_program(name)) return *file;
  }
  base::fail(Errc::unavailable,
             "the emulator needs a C++ compiler, and PATH has no c++, g++ or clang++; install g++, or set "
             "ONCEJIT_CXX");
}

std::string build_of_program(const fs::path& file) {
  if (auto id = build_id(file)) return *id;
  std::string content = base::read_file(file, most_host_file_bytes);
  if (content.starts_with("#!")) {  // a script stays the same when the compiler that it calls changes
    auto command = host_command(file);
    command.arguments.emplace_back("--version");
    content += base::run(command).output;
  }
  return cache::hash_of(content).hex();
}

}  // namespace

std::unique_ptr<Compiler> find_host_compiler() {
  const fs::path file = locate_host_compiler();
  const std::string build = build_of_program(file);
  cache::Hasher identity;
  identity.add(build).add(host_flags).add(host_libraries).add(translations_for(Platform::host));
  for (const auto& header : embedded_files()) {
    if (header.name.starts_with(vocabulary_folder)) identity.add(header.name).add(header.text);
  }
  return std::make_unique<HostCompiler>(Toolchain{
      .description =
          base::format("{} (build {})", fs::canonical(file).filename().native(), build.substr(0, 8)),
      .identity = identity.finish(),
      .file = file});
}

}  // namespace oncejit::jit
