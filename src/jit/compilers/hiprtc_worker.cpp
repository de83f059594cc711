// In the terms of cache/encoding.hpp:
//
//   job    = frame("OJHIPJOB", library:text identity:hash target:text main:file headers:list(file)
//                              options:list(text) kernels:list(text))
//   file   = name:text text
//   answer = frame("OJHIPOUT", refusal:option(code:u8 text) code:text listing:text log:text
//                              list(symbol:text resources:list(name:text value:u64))
//                              known_targets:list(text))
#include "jit/compilers/hiprtc_worker.hpp"

#include <unistd.h>

#include <cstdio>

#include "base/library.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cache/encoding.hpp"

namespace oncejit {
namespace {

/// A `Compiled`, or the error that took its place.
struct WorkerAnswer {
  std::optional<std::pair<std::uint8_t, std::string>> refusal;
  std::string code;
  std::string listing;
  std::string log;
  std::vector<std::pair<std::string, decltype(EntryPoint::resources)>> kernels;
  std::vector<std::string> known_targets;
};

constexpr std::string_view job_magic = "OJHIPJOB";
constexpr std::string_view answer_magic = "OJHIPOUT";

}  // namespace

template <>
struct cache::Stored<jit::MemoryFile> {
  static auto fields(auto& it) { return std::tie(it.name, it.text); }
};

template <>
struct cache::Stored<WorkerAnswer> {
  static auto fields(auto& it) {
    return std::tie(it.refusal, it.code, it.listing, it.log, it.kernels, it.known_targets);
  }
};

namespace jit {
namespace {

bool serving = false;  // set before the worker has a second thread

WorkerAnswer answer_to(std::string_view bytes) try {
  std::string library;
  Hash identity;
  std::string target;
  CompileJob job{.target = Target("gfx942")};  // a target has no empty value
  cache::decode_frame(job_magic, bytes, library, identity, target, job.main, job.headers, job.options,
                      job.kernels);
  job.target = Target(target);
  const auto compiler = find_hiprtc(library);
  if (compiler->toolchain().identity != identity)
    throw Error(Errc::io, "HIPRTC's files or its environment have changed");

  Compiled compiled = compiler->compile(job);
  WorkerAnswer answer{.code = std::move(compiled.code),
                      .listing = std::move(compiled.listing),
                      .log = compiled.log,
                      .known_targets = compiled.known_targets};
  for (const auto& entry : compiled.entry_points) answer.kernels.emplace_back(entry.symbol, entry.resources);
  return answer;
} catch (const Error& error) {
  const bool job_is_at_fault = error.code() == Errc::compile_failed || error.code() == Errc::invalid_argument;
  return {.refusal =
              std::pair(static_cast<std::uint8_t>(job_is_at_fault ? error.code() : Errc::io), error.what())};
}

WorkerAnswer ask_worker(const std::string& job) try {
  constexpr int cannot_be_loaded = 127;  // the dynamic loader's status
  const auto program = base::own_folder() / "oncejit-hiprtc";
  // A host that survives Ctrl-C should not have its compiles fail for it.
  const auto finished = base::run({.arguments = {program}, .input = job, .own_group = true});
  // The answer has a checksum, so the status is not needed, and a host that ignores SIGCHLD gets none.
  if (finished.output.empty()) {
    base::fail(finished.status == cannot_be_loaded ? Errc::io : Errc::compile_failed,
               "{} ended with status {}: {}", program.native(), finished.status, base::trim(finished.errors));
  }
  WorkerAnswer answer;
  cache::decode_frame(answer_magic, finished.output, answer);
  return answer;
} catch (const Error& error) {
  if (error.code() == Errc::compile_failed) throw;
  throw Error(Errc::io, error.what());
}

}  // namespace

Compiled compile_in_worker(const Toolchain& toolchain, const CompileJob& job) {
  WorkerAnswer answer = ask_worker(cache::make_frame(
      job_magic, cache::Writer::encode(toolchain.file.native(), toolchain.identity, job.target.name(),
                                       job.main, job.headers, job.options, job.kernels)));
  if (answer.refusal) throw Error(static_cast<Errc>(answer.refusal->first), answer.refusal->second);
  Compiled compiled{.code = std::move(answer.code),
                    .listing = std::move(answer.listing),
                    .log = answer.log,
                    .known_targets = answer.known_targets};
  for (const auto& [symbol, resources] : answer.kernels)
    compiled.entry_points.push_back({.symbol = symbol, .resources = resources});
  return compiled;
}

bool is_hiprtc_worker() { return serving; }

// It leaves by `_exit`, since destroying LLVM's objects only takes time.
void serve_one_compile() {
  serving = true;
  try {
    const base::File input(STDIN_FILENO);
    const base::File output(::dup(STDOUT_FILENO));
    ::dup2(STDERR_FILENO, STDOUT_FILENO);  // comgr can be told to log there
    const off_t size = ::lseek(STDIN_FILENO, 0, SEEK_END);
    if (size <= 0) throw Error(Errc::io, "there is no job; only oncejit's library runs this program");
    output.write(cache::make_frame(answer_magic, cache::Writer::encode(answer_to(input.read(0, size)))));
    ::_exit(0);
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "%s\n", error.what());
    ::_exit(1);
  }
}

}  // namespace jit
}  // namespace oncejit
