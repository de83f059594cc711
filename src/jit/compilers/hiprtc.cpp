#include <algorithm>
#include <array>

#include "base/fork.hpp"
#include "base/text.hpp"
#include "cache/hasher.hpp"
#include "jit/compilers/comgr.hpp"
#include "jit/compilers/compiler.hpp"
#include "jit/compilers/compiler_environment.hpp"
#include "jit/compilers/hiprtc_api.hpp"
#include "jit/compilers/hiprtc_files.hpp"
#include "jit/compilers/hiprtc_worker.hpp"
#include "jit/compilers/listing.hpp"
#include "jit/compilers/options.hpp"
#include "jit/compilers/search.hpp"
#include "jit/exit_gate.hpp"

namespace oncejit::jit {
namespace {

// They come before the job's options, and the last `-std` wins.
constexpr std::array hiprtc_fixed_flags{
    "-std=c++20",
    "-fuse-cuid=none",      // the default id is a hash of a temporary path
    "-nostdinc",            // no header of the host's
    "--no-default-config",  // no options from a clang.cfg
    "-Xclang",              // clang looks for the built-in hiprtc_runtime.h in the working directory first
    "-working-directory=/",
};

CompilerEnvironment hiprtc_environment() {
  return CompilerEnvironment({"HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND",
                              "AMD_COMGR_DRIVER_OPTIONS_APPEND", "GPU_ENABLE_WGP_MODE",
                              "HIP_DEVICE_LIB_PATH"});
}

/// HIPRTC compiles copies in a temporary folder, whose name would show in `__FILE__` and in messages.
std::string under_own_name(const MemoryFile& file) {
  return base::format("#line 1 \"{}\"\n{}\n", file.name, file.text);
}

class HiprtcProgram {
 public:
  HiprtcProgram(const HiprtcApi& api, const CompileJob& job) : api_(api) {
    std::vector<std::string> headers(job.headers.size());
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (std::size_t i = 0; i < headers.size(); ++i) {
      headers[i] = under_own_name(job.headers[i]);
      names.push_back(job.headers[i].name.c_str());
      texts.push_back(headers[i].c_str());
    }
    check(api.hiprtcCreateProgram(&handle_, under_own_name(job.main).c_str(), job.main.name.c_str(),
                                  static_cast<int>(names.size()), texts.data(), names.data()));
  }
  ~HiprtcProgram() { api_.hiprtcDestroyProgram(&handle_); }
  HiprtcProgram(const HiprtcProgram&) = delete;
  HiprtcProgram& operator=(const HiprtcProgram&) = delete;

  /// Gives the `code` and the `log`.
  Compiled compile(const CompileJob& job) {
    const std::string architecture = "--offload-arch=" + job.target.name();
    std::vector<const char*> flags(hiprtc_fixed_flags.begin(), hiprtc_fixed_flags.end());
    flags.push_back(architecture.c_str());
    for (const auto& option : job.options) flags.push_back(option.c_str());
    for (const auto& kernel : job.kernels) check(api_.hiprtcAddNameExpression(handle_, kernel.c_str()));

    const auto result = api_.hiprtcCompileProgram(handle_, static_cast<int>(flags.size()), flags.data());
    const std::string log(base::trim(output(api_.hiprtcGetProgramLogSize, api_.hiprtcGetProgramLog)));
    if (result == HiprtcApi::Result::compilation_error) {
      if (log.empty()) {
        base::fail(Errc::unavailable,
                   "HIPRTC failed without a message; it needs a writable temporary folder, so check TMPDIR");
      }
      throw Error(Errc::compile_failed, log);
    }
    check(result);
    return {.code = output(api_.hiprtcGetCodeSize, api_.hiprtcGetCode), .log = log};
  }

  /// Empty where the expression names no kernel or variable.
  [[nodiscard]] std::string symbol_of(const std::string& kernel) const {
    const char* symbol = nullptr;
    const auto result = api_.hiprtcGetLoweredName(handle_, kernel.c_str(), &symbol);
    return result == HiprtcApi::Result::success ? symbol : "";
  }

 private:
  void check(HiprtcApi::Result result) const {
    if (result != HiprtcApi::Result::success)
      base::fail(Errc::unavailable, "HIPRTC failed: {}", api_.hiprtcGetErrorString(result));
  }

  [[nodiscard]] std::string output(auto get_size, auto get) const {
    std::size_t size = 0;
    check(get_size(handle_, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(get(handle_, bytes.data()));
    return bytes;
  }

  const HiprtcApi& api_;
  HiprtcApi::Program handle_ = nullptr;
};

// Guards every call into HIPRTC and comgr, which compile one program at a time anyway, the members of each
// `Hiprtc`, and `environment_at_load`. Holding it also keeps `fork` out of them.
base::Mutex hiprtc_mutex;

/// HIPRTC reads its variables once in a process. This is never freed, as compiles may outlast `main`.
const CompilerEnvironment& environment_at_load() {
  static const auto* const settings = new CompilerEnvironment(hiprtc_environment());
  return *settings;
}

/// Compiles in this process.
class Hiprtc : public Compiler {
 public:
  Hiprtc(Toolchain toolchain, std::filesystem::path comgr_file, CompilerEnvironment environment)
      : Compiler(std::move(toolchain)),
        comgr_file_(std::move(comgr_file)),
        environment_(std::move(environment)) {}

  Compiled compile(const CompileJob& job) override {
    check_environment();
    const std::scoped_lock lock(hiprtc_mutex);
    const ExitGatePass pass;
    load();
    // HIPRTC crashes on an architecture that comgr lacks.
    const auto known = comgr_->architectures();
    if (std::ranges::count(known, job.target.name()) == 0) {
      base::fail(Errc::invalid_argument, "{} does not know {}; it knows {}", toolchain().description,
                 job.target.name(), base::join(known, ", "));
    }

    HiprtcProgram program(*api_, job);
    Compiled compiled = program.compile(job);
    compiled.known_targets = known;
    compiled.listing = comgr_->disassemble(compiled.code, job.target.name());
    const auto kernels = comgr_->kernels(compiled.code);
    for (const auto& expression : job.kernels) {
      const auto kernel = std::ranges::find(kernels, program.symbol_of(expression), &EntryPoint::symbol);
      if (kernel == kernels.end())
        base::fail(Errc::compile_failed, "{} is not a kernel; declare it __global__", expression);
      compiled.entry_points.push_back(*kernel);
    }
    count_matrix_instructions(compiled.listing, Platform::hip, compiled.entry_points);
    return compiled;
  }

 protected:
  void check_environment() const { environment_.check_unchanged("HIPRTC"); }

 private:
  void load() {
    environment_at_load().check_unchanged("HIPRTC");
    if (api_) return;
    comgr_.emplace(comgr_file_);  // first, because HIPRTC asks the loader for comgr by name alone
    api_.emplace(HiprtcApi{base::Library(toolchain().file)});
  }

  std::filesystem::path comgr_file_;
  CompilerEnvironment environment_;  // as the identity has it
  std::optional<Comgr> comgr_;
  std::optional<HiprtcApi> api_;
};

/// Compiles in a worker, and in this process only where none can start.
class IsolatedHiprtc final : public Hiprtc {
 public:
  using Hiprtc::Hiprtc;

  Compiled compile(const CompileJob& job) override {
    check_environment();
    std::ignore = ExitGatePass();  // no worker starts during exit, but exit need not wait for one
    std::string why_no_worker;
    try {
      return compile_in_worker(toolchain(), job);
    } catch (const Error& error) {
      if (error.code() != Errc::io) throw;
      why_no_worker = error.what();
    }
    Compiled compiled = Hiprtc::compile(job);
    compiled.log +=
        base::format("\nHIPRTC ran inside this process, one compile at a time, since {}", why_no_worker);
    return compiled;
  }
};

template <class Kind>
std::unique_ptr<Compiler> make_hiprtc(const std::filesystem::path& file) {
  const HiprtcFiles files = find_hiprtc_files(file);
  const CompilerEnvironment environment = hiprtc_environment();
  cache::Hasher identity;
  identity.add("hiprtc").add(files.content).add(environment.text()).add(translations_for(Platform::hip));
  for (const char* flag : hiprtc_fixed_flags) identity.add(flag);

  Toolchain toolchain{
      .description = describe_library("HIPRTC", files.hiprtc, files.content.hex()) + environment.text(),
      .identity = identity.finish(),
      .file = files.hiprtc};
  const auto headers = files.hiprtc.parent_path().parent_path() / "include";
  if (std::error_code missing; std::filesystem::exists(headers / "hip/hip_fp16.h", missing)) {
    toolchain.include_dirs.push_back(headers);
  }
  return std::make_unique<Kind>(std::move(toolchain), files.comgr, environment);
}

}  // namespace

std::unique_ptr<Compiler> find_hiprtc(const std::filesystem::path& file) {
  return make_hiprtc<IsolatedHiprtc>(file);
}

std::unique_ptr<Compiler> find_hiprtc_in_process(const std::filesystem::path& file) {
  return make_hiprtc<Hiprtc>(file);
}

}  // namespace oncejit::jit
