#include "support/forked.hpp"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>

#include "base/text.hpp"

namespace oncejit::test {
namespace {

void make_pipe(base::File& reading, base::File& writing) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) base::fail(Errc::io, "pipe: {}", base::system_message());
  reading = base::File(ends[0]);
  writing = base::File(ends[1]);
}

}  // namespace

Forked::Forked(const std::function<std::string()>& body) {
  base::File writing;
  make_pipe(output_, writing);
  std::cout.flush();  // or a sanitizer prints the pending text again as the child ends
  pid_ = ::fork();
  if (pid_ < 0) base::fail(Errc::io, "fork: {}", base::system_message());
  if (pid_ > 0) return;
  try {
    writing.write(body());
  } catch (const std::exception& error) {
    writing.write(std::string("threw: ") + error.what());
  }
  ::_exit(0);
}

Forked::~Forked() {
  if (pid_ <= 0) return;
  send(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

std::string Forked::result() {
  int status = 0;
  ::waitpid(std::exchange(pid_, 0), &status, 0);
  if (WIFSIGNALED(status)) return base::format("signal {}", WTERMSIG(status));
  // The text is short enough to have fitted in the pipe, whose other end a grandchild may still hold.
  ::fcntl(output_.descriptor(), F_SETFL, O_NONBLOCK);
  std::string text(4096, '\0');
  text.resize(std::max<ssize_t>(0, ::read(output_.descriptor(), text.data(), text.size())));
  return text;
}

void Forked::send(int signal) const {
  if (pid_ > 0) ::kill(pid_, signal);
}

Baton::Baton() { make_pipe(reading_, writing_); }

void Baton::pass() const { writing_.write("!"); }

void Baton::await() const {
  pollfd readable{reading_.descriptor(), POLLIN, 0};
  char byte = 0;
  if (::poll(&readable, 1, 60'000) != 1 || ::read(readable.fd, &byte, 1) != 1)
    base::fail(Errc::io, "the baton never came");
}

void become_user(uid_t user, gid_t group) {
  if (::geteuid() == 0 && (::setgroups(0, nullptr) != 0 || ::setgid(group) != 0 || ::setuid(user) != 0))
    base::fail(Errc::io, "cannot become user {}: {}", user, base::system_message());
}

}  // namespace oncejit::test
