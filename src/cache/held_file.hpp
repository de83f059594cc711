#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "cache/folder.hpp"

namespace oncejit::cache {

/// A file under an exclusive `flock`, which its holder removes: a lock, or a file still being written. The
/// kernel frees it when the holder dies, so one that nobody holds is litter, and no clock is needed to tell.
///
/// `flock` belongs to the open file and not to the process, so threads exclude each other too. A forked child
/// has no share in it. On a file system without locks everyone gets it at once.
class HeldFile {
 public:
  using Clock = std::chrono::steady_clock;

  HeldFile();
  HeldFile(HeldFile&&) noexcept;
  HeldFile& operator=(HeldFile&&) noexcept;
  ~HeldFile();

  /// False where someone else holds it.
  static HeldFile try_lock(const Folder& folder, const std::string& name);

  /// Waits for the lock. When one holder has kept it for `patience`, one waiter takes it over and the rest
  /// wait for that one. False once three times `patience` have passed since `asked`, or when `give_up` says
  /// so.
  static HeldFile lock(const Folder& folder, const std::string& name, std::chrono::milliseconds patience,
                       Clock::time_point asked = Clock::now(), bool (*give_up)() = nullptr);

  /// A new, empty file, to `write` and then `publish`.
  static HeldFile draft(const Folder& folder);

  /// Removes the locks and drafts that nobody holds.
  static void sweep(const Folder& folder);

  explicit operator bool() const { return state_ != nullptr; }
  /// False after a takeover.
  [[nodiscard]] bool still_held() const;

  void write(std::string_view bytes);
  /// Waits until the bytes are on the disk.
  void sync() const;
  /// Gives the file its final name in one step, and lets go of it.
  void publish(const Folder& folder, const std::string& name);

 private:
  class State;
  explicit HeldFile(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace oncejit::cache
