#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace oncejit::base {

/// An open file descriptor.
class File {
 public:
  explicit File(int descriptor = -1) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  /// The result is false, with `errno` set, where the file cannot be opened. Opening a pipe does not wait.
  static File open(const std::filesystem::path& path, int flags, mode_t mode = 0);

  [[nodiscard]] int descriptor() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

  /// Up to `size` bytes from `offset`; fewer only at the file's end. Throws `Errc::io`.
  [[nodiscard]] std::string read(std::size_t offset, std::size_t size) const;
  /// Throws `Errc::io`.
  void write(std::string_view bytes) const;

 private:
  int descriptor_;
};

/// What `errno` says.
std::string system_message();

/// Throws `Errc::io` for anything but a readable regular file of at most `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// Writes in place. Throws `Errc::io`.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// A private folder that is removed with its content.
class TemporaryDir {
 public:
  TemporaryDir();
  ~TemporaryDir();
  TemporaryDir(const TemporaryDir&) = delete;
  TemporaryDir& operator=(const TemporaryDir&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace oncejit::base
