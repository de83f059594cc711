// In the terms of cache/encoding.hpp:
//
//   job    = frame("OJHIPJOB", folder:text library:text identity:hash target:text main:file
//                              headers:list(file) options:list(text) kernels:list(text))
//   file   = name:text text
//   output = ">" answer        the mark is written first, and tells a crash from a failure to start
//   answer = frame("OJHIPOUT", refusal:option(code:u8 text) code:text listing:text log:text
//                              list(symbol:text resources:list(name:text value:u64))
//                              known_targets:list(text))
#include "jit/compilers/hiprtc_worker.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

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
constexpr std::string_view started_mark = ">";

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

/// The host's thread waits for the worker, so it ends first only with its process. Nobody is then left to
/// take the answer or to remove `folder`.
void end_with_host(std::string folder) {
  sigset_t hang_up;
  ::sigemptyset(&hang_up);
  ::sigaddset(&hang_up, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &hang_up, nullptr);
  ::prctl(PR_SET_PDEATHSIG, SIGHUP);
  std::thread([hang_up, folder = std::move(folder)] {
    int signal = 0;
    ::sigwait(&hang_up, &signal);
    // `exec` first ends the other threads, which would go on making files there.
    ::execlp("rm", "rm", "-rf", "--", folder.c_str(), nullptr);
    ::_exit(128 + SIGHUP);
  }).detach();
}

WorkerAnswer answer_to(std::string_view bytes) try {
  std::string folder;
  std::string library;
  Hash identity;
  std::string target;
  CompileJob job{.target = Target("gfx942")};  // a target has no empty value
  cache::decode_frame(job_magic, bytes, folder, library, identity, target, job.main, job.headers, job.options,
                      job.kernels);
  job.target = Target(target);
  end_with_host(folder);
  const auto compiler = find_hiprtc_in_process(library);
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

base::Finished run_worker(const Toolchain& toolchain, const CompileJob& job) {
  const base::TemporaryDir folder;  // comgr leaves megabytes behind when it aborts
  const std::string payload =
      cache::Writer::encode(folder.path().native(), toolchain.file.native(), toolchain.identity,
                            job.target.name(), job.main, job.headers, job.options, job.kernels);
  return base::run(
      {.arguments = {base::own_folder() / "oncejit-hiprtc"},
       .environment = {{"TMPDIR", folder.path()}},
       .input = cache::make_frame(job_magic, payload),
       .own_group = true});  // a host that survives Ctrl-C should not have its compiles fail for it
}

bool was_killed(const base::Finished& finished) {
  const int signal = finished.status - 128;
  const bool hung_up = finished.status == 0 && finished.output == started_mark;  // the status is then rm's
  return hung_up || signal == SIGKILL || signal == SIGTERM || signal == SIGHUP || signal == SIGINT;
}

WorkerAnswer ask_worker(const Toolchain& toolchain, const CompileJob& job) {
  auto finished = run_worker(toolchain, job);
  if (was_killed(finished)) finished = run_worker(toolchain, job);
  // The answer has a checksum, so the status is not needed, and a host that ignores SIGCHLD gets none.
  if (finished.output.size() <= started_mark.size()) {
    const Errc own_fault = finished.output.empty() ? Errc::io : Errc::compile_failed;
    base::fail(was_killed(finished) ? Errc::unavailable : own_fault,
               "oncejit-hiprtc ended with status {}: {}", finished.status, base::trim(finished.errors));
  }
  try {
    WorkerAnswer answer;
    cache::decode_frame(answer_magic, std::string_view(finished.output).substr(started_mark.size()), answer);
    return answer;
  } catch (const Error& error) {
    throw Error(Errc::io, error.what());
  }
}

}  // namespace

Compiled compile_in_worker(const Toolchain& toolchain, const CompileJob& job) {
  WorkerAnswer answer = ask_worker(toolchain, job);
  if (answer.refusal) throw Error(static_cast<Errc>(answer.refusal->first), answer.refusal->second);
  Compiled compiled{.code = std::move(answer.code),
                    .listing = std::move(answer.listing),
                    .log = answer.log,
                    .known_targets = answer.known_targets};
  for (const auto& [symbol, resources] : answer.kernels)
    compiled.entry_points.push_back({.symbol = symbol, .resources = resources});
  return compiled;
}

// It leaves by `_exit`, since destroying LLVM's objects only takes time.
void serve_one_compile() {
  try {
    const base::File input(STDIN_FILENO);
    const base::File output(::dup(STDOUT_FILENO));
    ::dup2(STDERR_FILENO, STDOUT_FILENO);  // comgr can be told to log there
    const off_t size = ::lseek(STDIN_FILENO, 0, SEEK_END);
    if (size <= 0) throw Error(Errc::io, "there is no job; only oncejit's library runs this program");
    output.write(started_mark);
    output.write(cache::make_frame(answer_magic, cache::Writer::encode(answer_to(input.read(0, size)))));
    ::_exit(0);
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "%s\n", error.what());
    ::_exit(1);
  }
}

}  // namespace jit
}  // namespace oncejit
