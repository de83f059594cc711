#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace oncejit::cache {

struct FileFacts {
  std::uint64_t size = 0;
  std::chrono::system_clock::time_point modified;
};

struct OpenFile : FileFacts {
  base::File file;

  /// Throws `Errc::damaged` for a file of more than `limit` bytes.
  [[nodiscard]] std::string read_all(std::size_t limit) const;
};

/// An open folder. Each step down goes from descriptor to descriptor and follows no symbolic link, so what
/// was checked is what is used. Absence is an empty result; any other failure throws `Errc::io` and names the
/// path.
class Folder {
 public:
  enum class Access : std::uint8_t {
    own,     // what others could have written is refused, and they cannot write what is made
    shared,  // what is made gets the top folder's group and permissions, whatever the umask
    plain,   // not a cache: nothing is checked, and the umask decides
  };

  static std::optional<Folder> find_top(const std::filesystem::path& path, Access access);
  static Folder make_top(const std::filesystem::path& path, Access access);

  [[nodiscard]] std::optional<Folder> find(const std::string& name) const;
  /// Finds a subfolder, or makes it.
  [[nodiscard]] Folder make(const std::string& name) const;

  /// Opens a file to read. Throws `Errc::damaged` where the name stands for anything but a regular file.
  [[nodiscard]] std::optional<OpenFile> open(const std::string& name) const;
  /// Opens a file to write, and makes it if need be.
  [[nodiscard]] base::File create(const std::string& name) const;
  /// False where there was nothing to remove.
  bool remove(const std::string& name) const;
  void move(const std::string& name, const Folder& destination, const std::string& new_name) const;
  /// Two files trade names. False where the other is missing or the file system cannot do it.
  [[nodiscard]] bool exchange(const std::string& name, const Folder& other,
                              const std::string& other_name) const;

  [[nodiscard]] std::vector<std::string> names() const;
  /// Empty for anything but a regular file.
  [[nodiscard]] std::optional<FileFacts> facts(const std::string& name) const;
  /// Whether the name still stands for this open file.
  [[nodiscard]] bool holds(const std::string& name, int file) const;
  [[nodiscard]] std::string path(const std::string& name) const { return path_ + '/' + name; }

 private:
  struct Rules {
    Access access;
    mode_t mode;  // of a new subfolder
    gid_t group;
  };

  Folder(base::File file, std::string path, Rules rules);
  [[nodiscard]] int descriptor() const { return file_->descriptor(); }
  void require_trust(const base::File& file, const struct stat& status, const std::string& name) const;
  void share(const base::File& file, mode_t mode) const;

  std::shared_ptr<const base::File> file_;
  std::string path_;
  Rules rules_;
};

}  // namespace oncejit::cache
