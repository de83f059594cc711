#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <oncejit/binary.hpp>
#include <oncejit/target.hpp>

namespace oncejit::jit {

struct MemoryFile {
  std::string name;  // unique, relative and without `..`
  std::string text;
};

/// All that a compiler is given. Every include in it names one of `headers`.
struct CompileJob {
  Target target;
  MemoryFile main;
  std::vector<MemoryFile> headers;
  std::vector<std::string> options;  // already in this compiler's spelling
  std::vector<std::string> kernels;  // the entry points as C++ expressions: `scale<oncejit::bf16, 128>`
  bool asks_for_a_header = false;    // some `__has_include` names one of `headers`
};

struct Compiled {
  std::string code;  // an ELF file for every platform
  std::string listing;
  std::string log;                         // warnings
  std::vector<EntryPoint> entry_points;    // `symbol` and `resources`, in the order of `CompileJob::kernels`
  std::vector<std::string> known_targets;  // all that this compiler has, without suffixes
};

/// What is known of an installed compiler without loading it.
struct Toolchain {
  std::string description;  // for people: `NVRTC 13.0 (build 65be0db3)`
  Hash identity;            // of its files and of the flags that oncejit gives it; never of a path or a time
  std::filesystem::path file;
  std::vector<std::filesystem::path> include_dirs;  // the vendor's headers, where they are installed
};

/// Safe to call from several threads. The vendor's library is loaded by the first compile.
class Compiler {
 public:
  explicit Compiler(Toolchain toolchain) : toolchain_(std::move(toolchain)) {}
  virtual ~Compiler() = default;
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;

  [[nodiscard]] const Toolchain& toolchain() const { return toolchain_; }

  /// Throws `Errc::compile_failed` with the bare diagnostics when the code is at fault, and
  /// `Errc::invalid_argument` with a list of the known targets when this compiler lacks the job's.
  virtual Compiled compile(const CompileJob& job) = 0;

 private:
  Toolchain toolchain_;
};

/// Each finds its compiler, at `file` or else in the usual places, and throws `Errc::unavailable` with what
/// to install where there is none.
std::unique_ptr<Compiler> find_nvrtc(const std::filesystem::path& file);
std::unique_ptr<Compiler> find_hiprtc(const std::filesystem::path& file);
std::unique_ptr<Compiler> find_host_compiler();

}  // namespace oncejit::jit
