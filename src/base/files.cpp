#include "base/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/text.hpp"

namespace oncejit::base {

File::~File() {
  const int saved = errno;
  if (descriptor_ >= 0) ::close(descriptor_);
  errno = saved;
}

File File::open(const std::filesystem::path& path, int flags, mode_t mode) {
  return File(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode));
}

std::string File::read(std::size_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const auto count = ::pread(descriptor_, &bytes[done], size - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail(Errc::io, "{}", system_message());
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const auto count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail(Errc::io, "{}", system_message());
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

std::string system_message() { return std::generic_category().message(errno); }

std::string read_file(const std::filesystem::path& path, std::size_t limit) try {
  const File file = File::open(path, O_RDONLY);
  struct stat status{};
  if (!file || ::fstat(file.descriptor(), &status) != 0) fail(Errc::io, "{}", system_message());
  if (!S_ISREG(status.st_mode)) fail(Errc::io, "it is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size > limit) fail(Errc::io, "it has {} bytes, and the limit is {}", size, limit);
  return file.read(0, size);
} catch (const Error& error) {
  fail(Errc::io, "cannot read {}: {}", path.native(), error.what());
}

void write_file(const std::filesystem::path& path, std::string_view bytes) try {
  const File file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) fail(Errc::io, "{}", system_message());
  file.write(bytes);
  // A network file system reports a failed write when a descriptor is closed.
  if (::close(::dup(file.descriptor())) != 0) fail(Errc::io, "{}", system_message());
} catch (const Error& error) {
  fail(Errc::io, "cannot write {}: {}", path.native(), error.what());
}

TemporaryDir::TemporaryDir() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "oncejit-XXXXXX";
  if (error || ::mkdtemp(name.data()) == nullptr) {
    fail(Errc::io, "cannot make a temporary folder: {}; set TMPDIR to a writable folder",
         error ? error.message() : system_message());
  }
  path_ = name;
}

TemporaryDir::~TemporaryDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace oncejit::base
