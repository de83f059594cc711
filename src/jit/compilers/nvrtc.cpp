#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>

#include "base/fork.hpp"
#include "base/library.hpp"
#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "jit/compilers/compiler.hpp"
#include "jit/compilers/compiler_environment.hpp"
#include "jit/compilers/elf.hpp"
#include "jit/compilers/listing.hpp"
#include "jit/compilers/options.hpp"
#include "jit/compilers/search.hpp"
#include "jit/exit_gate.hpp"

namespace oncejit::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 4> nvrtc_fixed_flags{
    "--no-source-include",
    "--device-as-default-execution-space",  // or a generic lambda inside a kernel counts as host code
    "--modify-stack-limit=false",  // the limit is the whole process's, and threads would race to restore it
    "--ptxas-options=-v"};
constexpr std::string_view nvrtc_default_standard = "--std=c++20";

struct NvrtcApi {
  base::Library library;
  ONCEJIT_IMPORT(nvrtcVersion);
  ONCEJIT_IMPORT(nvrtcGetErrorString);
  ONCEJIT_IMPORT(nvrtcGetNumSupportedArchs);
  ONCEJIT_IMPORT(nvrtcGetSupportedArchs);
  ONCEJIT_IMPORT(nvrtcCreateProgram);
  ONCEJIT_IMPORT(nvrtcDestroyProgram);
  ONCEJIT_IMPORT(nvrtcAddNameExpression);
  ONCEJIT_IMPORT(nvrtcCompileProgram);
  ONCEJIT_IMPORT(nvrtcGetLoweredName);
  ONCEJIT_IMPORT(nvrtcGetProgramLogSize);
  ONCEJIT_IMPORT(nvrtcGetProgramLog);
  ONCEJIT_IMPORT(nvrtcGetCUBINSize);
  ONCEJIT_IMPORT(nvrtcGetCUBIN);
  ONCEJIT_IMPORT(nvrtcGetPTXSize);
  ONCEJIT_IMPORT(nvrtcGetPTX);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS)
      base::fail(Errc::unavailable, "NVRTC failed: {}", nvrtcGetErrorString(result));
  }
};

class NvrtcProgram {
 public:
  NvrtcProgram(const NvrtcApi& api, const CompileJob& job) : api_(api) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& header : job.headers) {
      names.push_back(header.name.c_str());
      texts.push_back(header.text.c_str());
    }
    api.check(api.nvrtcCreateProgram(&handle_, job.main.text.c_str(), job.main.name.c_str(),
                                     static_cast<int>(names.size()), texts.data(), names.data()));
  }
  ~NvrtcProgram() { api_.nvrtcDestroyProgram(&handle_); }
  NvrtcProgram(const NvrtcProgram&) = delete;
  NvrtcProgram& operator=(const NvrtcProgram&) = delete;

  [[nodiscard]] nvrtcProgram handle() const { return handle_; }

  std::string bytes(nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                    nvrtcResult (*get)(nvrtcProgram, char*)) const {
    std::size_t size = 0;
    api_.check(get_size(handle_, &size));
    std::string output(size, '\0');
    api_.check(get(handle_, output.data()));
    return output;
  }

  std::string text(nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                   nvrtcResult (*get)(nvrtcProgram, char*)) const {
    std::string output = bytes(get_size, get);
    output.erase(output.find_last_not_of('\0') + 1);
    return output;
  }

 private:
  const NvrtcApi& api_;
  nvrtcProgram handle_ = nullptr;
};

/// The number before `unit` in ptxas's report, as in `Used 32 registers`; 0 where the report has none.
std::uint64_t reported(std::string_view report, std::string_view unit) {
  const auto end = report.find(unit);
  if (end == std::string_view::npos) return 0;
  const auto digits = report.substr(0, end).substr(report.find_last_not_of("0123456789", end - 1) + 1);
  std::uint64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

EntryPoint entry_point_in(std::string_view log, const std::string& symbol) {
  auto report =
      log.substr(std::min(log.size(), log.find(base::format("Compiling entry function '{}'", symbol))));
  report = report.substr(0, report.find("Compiling entry function", 1));
  return {.symbol = symbol,
          .resources = {{"registers", reported(report, " registers")},
                        {"spill_bytes", reported(report, " bytes spill stores")},
                        {"stack_bytes", reported(report, " bytes stack frame")},
                        {"shared_bytes", reported(report, " bytes smem")},
                        {"warp_size", 32}}};
}

std::string without_ptxas_report(std::string_view log) {
  auto lines = base::split(log, "\n");
  std::erase_if(lines, [](std::string_view line) {
    return line.starts_with("ptxas info") || line.find(" bytes stack frame, ") != std::string_view::npos;
  });
  return base::join(lines, "\n");
}

class Nvrtc final : public Compiler {
 public:
  Nvrtc(Toolchain toolchain, CompilerEnvironment environment)
      : Compiler(std::move(toolchain)), environment_(std::move(environment)) {}

  Compiled compile(const CompileJob& job) override {
    environment_.check_unchanged("NVRTC");
    const ExitGatePass pass;
    const NvrtcApi& api = loaded();
    if (job.asks_for_a_header && version_ < std::pair(12, 4)) {
      base::fail(
          Errc::compile_failed,
          "NVRTC {}.{} would answer __has_include with false for a header that exists; use 12.4 or later",
          version_.first, version_.second);
    }
    const auto flags = flags_for(job);
    std::vector<const char*> arguments(flags.size());
    std::ranges::transform(flags, arguments.begin(), [](const std::string& flag) { return flag.c_str(); });

    const NvrtcProgram program(api, job);
    for (const auto& kernel : job.kernels)
      api.check(api.nvrtcAddNameExpression(program.handle(), kernel.c_str()));
    const auto result =
        api.nvrtcCompileProgram(program.handle(), static_cast<int>(arguments.size()), arguments.data());
    const std::string log = program.text(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    if (result != NVRTC_SUCCESS) {
      const bool fault_is_ours =
          result == NVRTC_ERROR_OUT_OF_MEMORY || result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
      throw Error(fault_is_ours ? Errc::unavailable : Errc::compile_failed,
                  log.empty() ? api.nvrtcGetErrorString(result) : without_ptxas_report(log));
    }

    Compiled compiled{.code = program.bytes(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
                      .listing = program.text(api.nvrtcGetPTXSize, api.nvrtcGetPTX),
                      .log = without_ptxas_report(log),
                      .known_targets = known_targets()};
    for (const auto& kernel : job.kernels) {
      const char* symbol = nullptr;
      api.check(api.nvrtcGetLoweredName(program.handle(), kernel.c_str(), &symbol));
      compiled.entry_points.push_back(entry_point_in(log, symbol));
    }
    count_matrix_instructions(compiled.listing, Platform::cuda, compiled.entry_points);
    return compiled;
  }

 private:
  const NvrtcApi& loaded() {
    const std::scoped_lock lock(mutex_);
    if (api_) return *api_;
    const NvrtcApi api{base::Library(toolchain().file)};
    int count = 0;
    api.check(api.nvrtcVersion(&version_.first, &version_.second));
    api.check(api.nvrtcGetNumSupportedArchs(&count));
    architectures_.resize(static_cast<std::size_t>(count));
    api.check(api.nvrtcGetSupportedArchs(architectures_.data()));

    // NVRTC opens this library by name alone, and a wheel's folder is not on the loader's path.
    const auto builtins = toolchain().file.parent_path() /
                          base::format("libnvrtc-builtins.so.{}.{}", version_.first, version_.second);
    if (std::error_code missing; fs::exists(builtins, missing)) const base::Library preloaded(builtins);
    return api_.emplace(api);
  }

  [[nodiscard]] std::vector<std::string> flags_for(const CompileJob& job) const {
    std::vector<std::string> flags = job.options;
    const bool arch_specific = std::erase(flags, arch_specific_option) > 0;
    if (std::ranges::none_of(flags, [](const std::string& flag) { return flag.starts_with("--std="); })) {
      flags.emplace_back(nvrtc_default_standard);
    }
    for (const auto flag : nvrtc_fixed_flags) {
      if (std::ranges::find(flags, flag) == flags.end()) flags.emplace_back(flag);
    }
    if (version_ < std::pair(12, 4)) std::erase(flags, minimal_option);
    // NVRTC's own cache would start the driver, and would keep a second copy of every binary.
    if (version_ >= std::pair(12, 9)) flags.emplace_back("--no-cache");
    flags.push_back("--gpu-architecture=" + architecture_for(job.target, arch_specific));
    return flags;
  }

  [[nodiscard]] std::vector<std::string> known_targets() const {
    std::vector<std::string> names(architectures_.size());
    std::ranges::transform(architectures_, names.begin(),
                           [](int each) { return base::format("sm_{}", each); });
    return names;
  }

  [[nodiscard]] std::string architecture_for(const Target& target, bool arch_specific) const {
    const std::string& name = target.name();
    const int number = std::stoi(name.substr(3));
    const bool has_suffix = name.ends_with('a') || name.ends_with('f');
    const bool suffix_exists = !has_suffix || number >= (name.ends_with('a') ? 90 : 100);
    if (std::ranges::find(architectures_, number) == architectures_.end() || name[3] == '0' ||
        !suffix_exists) {
      base::fail(Errc::invalid_argument, "NVRTC {}.{} does not know {}; it knows {}", version_.first,
                 version_.second, name, base::join(known_targets(), ", "));
    }
    return arch_specific && !has_suffix && number >= 90 ? name + "a" : name;
  }

  CompilerEnvironment environment_;  // as the identity has it
  base::Mutex mutex_;                // guards the loading of the three below, which never change afterwards
  std::optional<NvrtcApi> api_;
  std::pair<int, int> version_;
  std::vector<int> architectures_;
};

/// The header folders that belong with the library: a toolkit's, Debian's, or those of NVIDIA's other wheels.
std::vector<fs::path> cuda_include_dirs(const fs::path& library) {
  const fs::path prefix = library.parent_path().parent_path();
  std::vector<fs::path> dirs;
  for (const auto& dir :
       {prefix / "include", prefix / "include/cccl", prefix.parent_path() / "include",
        prefix.parent_path() / "cuda_runtime/include", prefix.parent_path() / "cuda_cccl/include",
        prefix.parent_path() / "cuda_nvcc/include"}) {
    const auto holds = [&](const char* name) {
      std::error_code missing;
      return fs::exists(dir / name, missing);
    };
    if (holds("cuda_fp16.h") || holds("cub/cub.cuh") || holds("crt/mma.h")) dirs.push_back(dir);
  }
  return dirs;
}

}  // namespace

std::unique_ptr<Compiler> find_nvrtc(const fs::path& file) {
  const auto found = !file.empty() ? file
                                   : find_library({.file_names = {"libnvrtc.so.13", "libnvrtc.so.12"},
                                                   .prefix_variables = {"CUDA_HOME", "CUDA_PATH"},
                                                   .prefixes = {ONCEJIT_CUDA_PREFIX, "/usr/local/cuda"}});
  if (!found) {
    base::fail(Errc::unavailable,
               "NVRTC is not installed; install a CUDA toolkit (12 or later) and set CUDA_HOME, or set "
               "ONCEJIT_NVRTC to "
               "the libnvrtc.so of the nvidia-cuda-nvrtc wheel");
  }
  std::error_code missing;
  const fs::path library = fs::canonical(*found, missing);
  // nvrtcVersion would need the library loaded, and does not tell patch releases apart.
  const auto build = fs::is_regular_file(library, missing) ? build_id(library) : std::nullopt;
  if (!build) {
    base::fail(Errc::unavailable,
               "{} is not an NVRTC library; set ONCEJIT_NVRTC to a libnvrtc.so, or unset it",
               found->native());
  }

  const CompilerEnvironment environment({"NV_NVVM_VERSION"});  // undocumented; it picks the optimizer
  cache::Hasher identity;
  identity.add("nvrtc").add(*build).add(nvrtc_default_standard);
  for (const auto flag : nvrtc_fixed_flags) identity.add(flag);
  // Without the variable, stored entries keep their keys.
  if (!environment.text().empty()) identity.add(environment.text());
  return std::make_unique<Nvrtc>(
      Toolchain{.description = describe_library("NVRTC", library, *build) + environment.text(),
                .identity = identity.finish(),
                .file = library,
                .include_dirs = cuda_include_dirs(library)},
      environment);
}

}  // namespace oncejit::jit
