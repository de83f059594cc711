#include "cache/folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/text.hpp"
#include "cache/trust.hpp"

namespace oncejit::cache {
namespace {

[[noreturn]] void fail_to(std::string_view verb, const std::string& path, int error = errno) {
  base::fail(Errc::io, "cannot {} {}: {}", verb, path, std::generic_category().message(error));
}

/// NFS says "stale" of what another machine has removed.
bool is_absent() { return errno == ENOENT || errno == ESTALE; }

base::File open_inside(int folder, const std::string& name, int flags, mode_t mode = 0) {
  return base::File(::openat(folder, name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK, mode));
}

struct stat status_of(const base::File& file) {
  struct stat status{};
  if (::fstat(file.descriptor(), &status) != 0) base::fail(Errc::io, "{}", base::system_message());
  return status;
}

FileFacts facts_from(const struct stat& status) {
  // A clock gone wild must not overflow the count of nanoseconds.
  const std::chrono::seconds seconds(std::clamp<std::int64_t>(status.st_mtim.tv_sec, 0, 9'000'000'000));
  return {static_cast<std::uint64_t>(status.st_size),
          std::chrono::system_clock::time_point(seconds + std::chrono::nanoseconds(status.st_mtim.tv_nsec))};
}

void make_with_parents(const std::filesystem::path& path, mode_t mode, bool despite_umask) {
  int result = ::mkdir(path.c_str(), mode);
  if (result != 0 && errno == ENOENT && path.has_parent_path()) {
    make_with_parents(path.parent_path(), 0755, despite_umask);
    result = ::mkdir(path.c_str(), mode);
  }
  if (result != 0 && errno != EEXIST) fail_to("make", path);
  if (result == 0 && despite_umask) ::chmod(path.c_str(), mode);
}

}  // namespace

std::string OpenFile::read_all(std::size_t limit) const {
  if (size > limit) base::fail(Errc::damaged, "it has {} bytes, and the limit is {}", size, limit);
  return file.read(0, size);
}

Folder::Folder(base::File file, std::string path, Rules rules)
    : file_(std::make_shared<const base::File>(std::move(file))), path_(std::move(path)), rules_(rules) {
  if (rules_.access == Access::own) require_trust(*file_, status_of(*file_), {});
}

std::optional<Folder> Folder::find_top(const std::filesystem::path& path, Access access) {
  base::File file = base::File::open(path, O_RDONLY | O_DIRECTORY);
  if (!file && is_absent()) return std::nullopt;
  if (!file) fail_to("open", path);
  Rules rules{access, access == Access::own ? 0755U : 0777U, 0};
  if (access == Access::shared) {
    // Without the sticky bit, which would keep users from replacing and evicting each other's entries.
    const auto status = status_of(file);
    rules = {access, (status.st_mode & (S_ISGID | 0777)) | S_IRWXU, status.st_gid};
  }
  return Folder(std::move(file), path, rules);
}

Folder Folder::make_top(const std::filesystem::path& path, Access access) {
  if (auto folder = find_top(path, access)) return *folder;
  make_with_parents(path.has_filename() ? path : path.parent_path(), access == Access::own ? 0755 : 0777,
                    access == Access::shared);
  if (auto folder = find_top(path, access)) return *folder;
  fail_to("make", path, ENOENT);
}

std::optional<Folder> Folder::find(const std::string& name) const {
  base::File file = open_inside(descriptor(), name, O_RDONLY | O_DIRECTORY);
  if (!file && is_absent()) return std::nullopt;
  if (!file && (errno == ENOTDIR || errno == ELOOP))
    base::fail(Errc::io, "{} is a file or a link where the cache keeps a folder; remove it", path(name));
  if (!file) fail_to("open", path(name));
  return Folder(std::move(file), path(name), rules_);
}

Folder Folder::make(const std::string& name) const {
  auto folder = find(name);
  if (!folder) {
    if (::mkdirat(descriptor(), name.c_str(), rules_.mode) != 0 && errno != EEXIST)
      fail_to("make", path(name));
    folder = find(name);
  }
  if (!folder) fail_to("make", path(name), ENOENT);
  share(*folder->file_, rules_.mode);
  return *folder;
}

std::optional<OpenFile> Folder::open(const std::string& name) const {
  base::File file = open_inside(descriptor(), name, O_RDONLY);
  if (!file && is_absent()) return std::nullopt;
  if (!file && errno == ELOOP) base::fail(Errc::damaged, "it is a symbolic link");
  if (!file) fail_to("read", path(name));
  const auto status = status_of(file);
  if (!S_ISREG(status.st_mode)) base::fail(Errc::damaged, "it is not a regular file");
  if (rules_.access == Access::own) require_trust(file, status, name);
  return OpenFile{facts_from(status), std::move(file)};
}

base::File Folder::create(const std::string& name) const {
  base::File file = open_inside(descriptor(), name, O_RDWR | O_CREAT, rules_.mode & 0666);
  if (!file) fail_to("write in", path_);
  share(file, rules_.mode & 0666);
  return file;
}

bool Folder::remove(const std::string& name) const {
  if (::unlinkat(descriptor(), name.c_str(), 0) == 0) return true;
  if (errno == EISDIR && ::unlinkat(descriptor(), name.c_str(), AT_REMOVEDIR) == 0) return true;
  if (!is_absent()) fail_to("remove", path(name));
  return false;
}

void Folder::move(const std::string& name, const Folder& destination, const std::string& new_name) const {
  const auto rename = [&] {
    return ::renameat(descriptor(), name.c_str(), destination.descriptor(), new_name.c_str()) == 0;
  };
  if (rename()) return;
  // An empty folder in the cache under a file's name is damage like any other.
  if (errno == EISDIR && rules_.access != Access::plain && destination.remove(new_name) && rename()) return;
  fail_to("write", destination.path(new_name));
}

bool Folder::exchange(const std::string& name, const Folder& other, const std::string& other_name) const {
  return other.facts(other_name) && ::renameat2(descriptor(), name.c_str(), other.descriptor(),
                                                other_name.c_str(), RENAME_EXCHANGE) == 0;
}

std::vector<std::string> Folder::names() const {
  // A descriptor of its own, because reading moves a position that copies of this object would share.
  const int reading = ::openat(descriptor(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (reading < 0 && is_absent()) return {};
  if (reading < 0) fail_to("list", path_);
  const auto close = [](DIR* open) { ::closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> stream(::fdopendir(reading));
  if (!stream) {
    const base::File unused(reading);
    fail_to("list", path_);
  }
  std::vector<std::string> found;
  for (errno = 0; const dirent* item = ::readdir(stream.get()); errno = 0) {
    if (item->d_name[0] != '.') found.emplace_back(item->d_name);
  }
  if (errno != 0 && !is_absent()) fail_to("list", path_);
  return found;
}

std::optional<FileFacts> Folder::facts(const std::string& name) const {
  struct stat status{};
  if (::fstatat(descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
    return std::nullopt;
  return facts_from(status);
}

bool Folder::holds(const std::string& name, int file) const {
  struct stat named{};
  struct stat opened{};
  return ::fstatat(descriptor(), name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         ::fstat(file, &opened) == 0 && named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

void Folder::require_trust(const base::File& file, const struct stat& status, const std::string& name) const {
  if (const auto why = distrust(file, status)) {
    base::fail(
        Errc::io,
        "{} is not trusted: {}, and cache entries are code; make it yours alone (chown, chmod go-w), or set "
        "ONCEJIT_CACHE_SHARED=1 to trust everyone who can write it",
        name.empty() ? path_ : path(name), *why);
  }
}

// Only the owner's calls take effect. They also open up the folders of a cache that was private before.
void Folder::share(const base::File& file, mode_t mode) const {
  if (rules_.access != Access::shared) return;
  const auto status = status_of(file);
  if (status.st_gid != rules_.group && ::fchown(file.descriptor(), static_cast<uid_t>(-1), rules_.group) != 0)
    mode = (mode & 0707) | (mode & 0007) << 3U;  // it keeps another group, which gets what everyone gets
  if ((status.st_mode & 07777) != mode) ::fchmod(file.descriptor(), mode);
}

}  // namespace oncejit::cache
