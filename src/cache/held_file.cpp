#include "cache/held_file.hpp"

#include <pthread.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <thread>
#include <vector>

#include "base/fork.hpp"
#include "base/text.hpp"

namespace oncejit::cache {
namespace {

/// A child that kept these open would keep a killed parent's locks alive, so it closes them.
struct HeldDescriptors {
  base::Mutex mutex;  // guards `files`
  std::vector<base::File*> files;

  /// Call it inside a NoFork. The object is never destroyed: threads may hold locks while the process exits.
  static HeldDescriptors& all() {
    static auto* const instance = new HeldDescriptors;
    return *instance;
  }

  static void close_in_child() {
    for (auto* file : std::exchange(all().files, {})) *file = base::File();
  }
};

[[maybe_unused]] const int held_file_fork_handler =
    pthread_atfork(nullptr, nullptr, HeldDescriptors::close_in_child);

std::chrono::milliseconds waited_since(HeldFile::Clock::time_point start) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(HeldFile::Clock::now() - start);
}

}  // namespace

class HeldFile::State {
 public:
  State(Folder home, std::string file_name) : folder(std::move(home)), name(std::move(file_name)) {
    const base::NoFork no_fork;
    file = folder.create(name);
    auto& held = HeldDescriptors::all();
    const std::lock_guard lock(held.mutex);
    held.files.push_back(&file);
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (!file) return;  // in a forked child
    if (locked) {
      try {
        if (is_named()) folder.remove(name);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it stays as litter, which blocks nobody
      }
      // Closing is not enough while a process that is being spawned has a copy of the descriptor.
      ::flock(file.descriptor(), LOCK_UN);
    }
    const base::NoFork no_fork;
    file = base::File();
    auto& held = HeldDescriptors::all();
    const std::lock_guard lock(held.mutex);
    std::erase(held.files, &file);
  }

  /// The lock counts only if the file still has its name afterwards, since holders remove it as they let go.
  bool try_lock() {
    locked = ::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0 || (errno != EWOULDBLOCK && errno != EINTR);
    return locked && is_named();
  }

  [[nodiscard]] bool is_named() const { return folder.holds(name, file.descriptor()); }

  [[noreturn]] void fail_to_write(std::string_view cause) const {
    base::fail(Errc::io, "cannot write {}: {}", folder.path(name), cause);
  }

  Folder folder;
  std::string name;
  base::File file;
  bool locked = false;
  std::uint64_t written = 0;
};

HeldFile::HeldFile() = default;
HeldFile::HeldFile(std::unique_ptr<State> state) : state_(std::move(state)) {}
HeldFile::HeldFile(HeldFile&&) noexcept = default;
HeldFile& HeldFile::operator=(HeldFile&&) noexcept = default;
HeldFile::~HeldFile() = default;

HeldFile HeldFile::try_lock(const Folder& folder, const std::string& name) {
  auto state = std::make_unique<State>(folder, "oncejit-" + name + ".lock");
  return state->try_lock() ? HeldFile(std::move(state)) : HeldFile();
}

HeldFile HeldFile::lock(const Folder& folder, const std::string& name, std::chrono::milliseconds patience,
                        Clock::time_point asked, bool (*give_up)()) {
  std::unique_ptr<State> wanted;
  Clock::time_point holder_seen;
  std::chrono::microseconds pause(50);
  while (true) {
    if (!wanted || !wanted->is_named()) {
      wanted = std::make_unique<State>(folder, "oncejit-" + name + ".lock");
      holder_seen = Clock::now();
    }
    if (wanted->try_lock()) return HeldFile(std::move(wanted));
    if (waited_since(holder_seen) >= patience) {
      // A second lock picks the heir, who renames it over the first. The other waiters then see a new holder.
      HeldFile heir = try_lock(folder, name + "-heir");
      if (heir && wanted->is_named()) {
        folder.move(heir.state_->name, folder, wanted->name);
        heir.state_->name = wanted->name;
        return heir;
      }
    }
    if (waited_since(asked) / 3 > patience || (give_up != nullptr && give_up())) return {};
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 2, std::chrono::microseconds(5000));
  }
}

HeldFile HeldFile::draft(const Folder& folder) {
  std::random_device random;
  // A sweep can take the file between its making and its locking.
  for (int attempt = 0; attempt < 8; ++attempt) {
    auto state =
        std::make_unique<State>(folder, base::format("oncejit-{:08x}{:08x}.tmp", random(), random()));
    if (state->try_lock()) return HeldFile(std::move(state));
  }
  base::fail(Errc::io, "cannot write in {}: new files vanish", folder.path(""));
}

void HeldFile::sweep(const Folder& folder) {
  for (const auto& name : folder.names()) {
    if (!name.starts_with("oncejit-") || !(name.ends_with(".lock") || name.ends_with(".tmp"))) continue;
    try {
      if (folder.facts(name)) State(folder, name).try_lock();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another user's, which that user will sweep
    }
  }
}

bool HeldFile::still_held() const { return state_ && state_->is_named(); }

void HeldFile::write(std::string_view bytes) {
  // Writing past `ulimit -f` would end the process with SIGXFSZ.
  rlimit limit{};
  state_->written += bytes.size();
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && state_->written > limit.rlim_cur)
    state_->fail_to_write("it would pass this process's limit on file sizes");
  try {
    state_->file.write(bytes);
  } catch (const Error& error) {
    state_->fail_to_write(error.what());
  }
}

void HeldFile::sync() const {
  if (::fsync(state_->file.descriptor()) != 0) state_->fail_to_write(base::system_message());
}

void HeldFile::publish(const Folder& folder, const std::string& name) {
  {
    // A network file system sends the bytes, and reports a failure, when a descriptor is closed.
    const base::NoFork no_fork;
    if (::close(::dup(state_->file.descriptor())) != 0) state_->fail_to_write(base::system_message());
  }
  // Renaming over a file makes ext4 write the new one to the disk first, which takes milliseconds.
  if (state_->folder.exchange(state_->name, folder, name)) {
    state_->folder.remove(state_->name);
  } else {
    state_->folder.move(state_->name, folder, name);
  }
  state_.reset();
}

}  // namespace oncejit::cache
