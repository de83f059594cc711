#include "base/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/text.hpp"

namespace oncejit::base {
namespace {

/// Unlike a pipe, a file in memory never fills up, and a forked child that inherits it holds nobody up.
File memory_file() {
  const File created(::memfd_create("oncejit-stream", MFD_CLOEXEC));
  // Where this process has closed a standard stream, the file must not take that stream's number.
  File file(created ? ::fcntl(created.descriptor(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1);
  if (!file || ::fcntl(file.descriptor(), F_SETFL, O_APPEND) != 0) {
    fail(Errc::io, "cannot make a program's standard streams: {}", system_message());
  }
  return file;
}

std::string captured_text(const File& file) { return file.read(0, ::lseek(file.descriptor(), 0, SEEK_END)); }

std::vector<std::string> environment_of(const Command& command) {
  std::vector<std::string> variables;
  for (char** entry = environ; command.inherit_environment && *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!command.environment.contains(variable.substr(0, variable.find('=')))) variables.push_back(variable);
  }
  for (const auto& [name, value] : command.environment) {
    if (value) variables.push_back(name + '=' + *value);
  }
  return variables;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

/// It returns only once the program has ended, even where the status is lost.
int reap(pid_t id) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(id, &status, 0)) != id) return Finished::lost;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

Process::Process(const Command& command) : output_(memory_file()), errors_(memory_file()) {
  auto arguments = command.arguments;
  auto variables = environment_of(command);
  const char* program = arguments.at(0).c_str();
  const auto argument_list = null_terminated(arguments);
  const auto variable_list = null_terminated(variables);
  const File input = memory_file();
  input.write(command.input);
  ::lseek(input.descriptor(), 0, SEEK_SET);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output_.descriptor(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, errors_.descriptor(), STDERR_FILENO);
#if __GLIBC_PREREQ(2, 34)
  // A socket or a pipe of the host's would stay open for as long as the program runs.
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
  if (!command.working_dir.empty())
    ::posix_spawn_file_actions_addchdir_np(&actions, command.working_dir.c_str());
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  // An ignored SIGCHLD would be inherited, and a compiler's driver could then not wait for its own programs.
  sigset_t to_default;
  ::sigemptyset(&to_default);
  ::sigaddset(&to_default, SIGCHLD);
  ::posix_spawnattr_setsigdefault(&attributes, &to_default);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGDEF | (command.own_group ? POSIX_SPAWN_SETPGROUP : 0));
  const int error =
      ::posix_spawnp(&id_, program, &actions, &attributes, argument_list.data(), variable_list.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(Errc::io, "cannot run {}: {}", program, std::generic_category().message(error));
}

Process::~Process() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  reap(id_);
}

Finished Process::wait() {
  const int status = reap(std::exchange(id_, 0));
  return {.status = status, .output = captured_text(output_), .errors = captured_text(errors_)};
}

Finished run(const Command& command) { return Process(command).wait(); }

}  // namespace oncejit::base
