// Many processes use one cache while this one kills and stops them, and damages, prunes and deletes the
// cache. Every binary is compared with one compiled beforehand without a cache, and the emulator's are
// launched.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <random>
#include <thread>

#include <oncejit/cache.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "jit/deploy/marked_kernel.hpp"

namespace {

using namespace oncejit;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
namespace fs = std::filesystem;

struct SoakSettings {
  int seconds = 600;
  int processes = 16;
  int threads = 8;
  int kernels = 24;
  int hang_seconds = 90;  // for a worker's whole life, which is a few seconds
  int seed = static_cast<int>(std::random_device()() >> 1U);
};

/// In memory that every process shares.
struct Scoreboard {
  std::atomic<bool> closing{false};
  std::atomic<long> requests{0}, launches{0}, compiles{0}, disk_hits{0}, damage_found{0};
  std::atomic<long> wrong{0}, failed{0}, hangs{0}, crashes{0};
};

void complain(std::atomic<long>& count, const std::string& message) {
  if (++count <= 10) (void)std::fprintf(stderr, "soak: %s\n", message.c_str());
}

struct Reference {
  int n;
  Target target;
  std::shared_ptr<const Binary> binary;
};

class Soak {
 public:
  explicit Soak(const SoakSettings& settings) : settings_(settings), random_(settings.seed) {
    void* shared =
        ::mmap(nullptr, sizeof(Scoreboard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) base::fail(Errc::io, "mmap: {}", base::system_message());
    board_ = new (shared) Scoreboard;
    ::setenv("TMPDIR", scratch_.path().c_str(), 1);  // a killed compile leaves its folder

    Engine engine({.cache_dir = "", .emulate = 32, .frozen = false, .record = ""});
    std::uint64_t bytes = 0;
    for (int n = 1; n <= settings.kernels; ++n) {
      for (const Target& target : {Target("sm_90"), Target("emu32")}) {
        const auto binary = test::marked(engine, n).compile(target).binary;
        references_.push_back({n, target, binary});
        bytes += binary->code.size() + binary->listing.size();
      }
    }
    options_.cache_max_size = bytes;  // a little less than the entries need, so that some are evicted
  }

  ~Soak() {
    for (auto& worker : workers_) end(worker);
  }
  Soak(const Soak&) = delete;
  Soak& operator=(const Soak&) = delete;

  bool run() {
    workers_.resize(settings_.processes);
    const auto last = Clock::now() + std::chrono::seconds(settings_.seconds);
    while (Clock::now() < last) {
      for (auto& worker : workers_) {
        watch(worker);
        if (worker.id == 0) start(worker);
      }
      disturb();
      std::this_thread::sleep_for(50ms);
    }
    board_->closing = true;
    for (auto& worker : workers_) {
      for (; worker.id != 0; std::this_thread::sleep_for(10ms)) watch(worker);
    }
    return summarize();
  }

 private:
  struct Worker {
    pid_t id = 0;
    Clock::time_point running_since;
    bool spared = false;  // from kills and stops, which would end any hang long before it was noticed
    std::optional<Clock::time_point> stopped_until;
  };

  void request(Engine& engine, const Reference& wanted) const try {
    const Kernel kernel = test::marked(engine, wanted.n);
    const Fetched fetched = kernel.compile(wanted.target);
    ++board_->requests;
    if (fetched.outcome != Outcome::memory)
      ++(fetched.outcome == Outcome::disk ? board_->disk_hits : board_->compiles);
    const auto essence = [](const Binary& it) {
      return std::tie(it.record.request, it.entry_points, it.sources, it.code, it.listing);
    };
    bool right = essence(*fetched.binary) == essence(*wanted.binary);
    if (right && wanted.target.platform() == Platform::host) {
      right = test::mark_of(engine, kernel) == 7000 + wanted.n;
      ++board_->launches;
    }
    if (!right)
      complain(board_->wrong, base::format("wrong binary: n={} for {}", wanted.n, wanted.target.name()));
  } catch (const std::exception& error) {
    complain(board_->failed, error.what());
  }

  /// A worker's life. Each engine starts with nothing in memory, so its requests go to the folder.
  void work(unsigned seed) const {
    for (int round = 0; round < 4 && !board_->closing; ++round) {
      Engine engine(options_);
      std::vector<std::jthread> threads;
      for (int thread = 0; thread < settings_.threads; ++thread) {
        threads.emplace_back([&, random = std::mt19937(seed++)]() mutable {
          for (int i = 0; i < 8; ++i) request(engine, references_[random() % references_.size()]);
        });
      }
    }
  }

  void start(Worker& worker) {
    const auto seed = static_cast<unsigned>(random_());
    const pid_t id = ::fork();
    if (id < 0) base::fail(Errc::io, "fork: {}", base::system_message());
    if (id == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::prctl(PR_SET_NAME, "soak_worker");
      [&]() noexcept { work(seed); }();  // an exception must not reach the parent's destructors
      std::exit(0);
    }
    worker = {id, Clock::now(), random_() % 3 == 0};
    ++started_;
  }

  static void end(Worker& worker) {
    if (worker.id == 0) return;
    ::kill(worker.id, SIGKILL);
    ::waitpid(std::exchange(worker, {}).id, nullptr, 0);
  }

  void watch(Worker& worker) {
    int status = 0;
    if (worker.id == 0) return;
    if (::waitpid(worker.id, &status, WNOHANG) == worker.id) {
      if (status != 0) complain(board_->crashes, base::format("a worker ended with wait status {}", status));
      worker = {};
    } else if (worker.stopped_until) {
      if (Clock::now() < *worker.stopped_until && !board_->closing) return;
      ::kill(worker.id, SIGCONT);
      worker = {worker.id, Clock::now()};
    } else if (Clock::now() - worker.running_since > std::chrono::seconds(settings_.hang_seconds)) {
      complain(board_->hangs, base::format("worker {} hangs", worker.id));
      end(worker);
    }
  }

  void disturb() {
    Worker& worker = workers_[random_() % workers_.size()];
    const auto dice = random_() % 100;
    if (dice < 20 && (worker.spared || worker.stopped_until)) return;
    if (dice < 14) {
      end(worker);
      ++kills_;
    } else if (dice < 20) {
      ::kill(worker.id, SIGSTOP);
      worker.stopped_until = Clock::now() + options_.lock_timeout * (random_() % 30) / 10;
      ++stops_;
    } else if (dice < 60) {
      damage();
    } else if (dice < 64) {
      prune();
    } else if (dice == 64) {
      std::error_code refilled_meanwhile;
      fs::remove_all(*options_.cache_dir, refilled_meanwhile);
      ++deletions_;
    }
  }

  void prune() try {
    Cache(options_).prune({.max_size = *options_.cache_max_size * (random_() % 100) / 100});
    ++prunes_;
  } catch (const Error& error) {
    complain(board_->failed, base::format("prune: {}", error.what()));
  }

  [[nodiscard]] fs::path any_entry() {
    const std::string name = references_[random_() % references_.size()].binary->record.request.key().hex();
    return *options_.cache_dir / "oncejit-v1/entries" / name.substr(0, 2) / name;
  }

  /// In place, as a failing disk would do it. An entry may be gone at any step.
  void damage() {
    const fs::path file = any_entry();
    std::error_code gone;
    const auto size = fs::file_size(file, gone);
    if (gone || size == 0) return;
    const auto offset = static_cast<std::streamoff>(random_() % size);
    switch (random_() % 5) {
      case 0: fs::resize_file(file, random_() % 2 == 0 ? 0 : offset, gone); break;
      case 1: fs::copy_file(any_entry(), file, fs::copy_options::overwrite_existing, gone); break;
      case 2: fs::remove(file, gone); break;
      default:
        std::fstream bytes(file, std::ios::in | std::ios::out | std::ios::binary);
        const int flipped = bytes.seekg(offset).get() ^ (1 << (random_() % 8));
        bytes.seekp(offset).put(static_cast<char>(flipped));
    }
    if (!gone) ++damages_;
  }

  [[nodiscard]] bool summarize() const {
    const Scoreboard& board = *board_;
    const bool passed = board.requests > 0 && board.wrong + board.failed + board.hangs + board.crashes == 0;
    const std::string summary = base::format(
        "{} s, {} processes of {} threads, seed {}\n"
        "work:    {} workers, {} requests, {} launches, {} compiles, {} disk hits, {} damaged entries met\n"
        "faults:  {} kills, {} stops, {} entries damaged or removed, {} prunes, {} deletions of the folder\n"
        "results: {} wrong binaries, {} failed requests, {} hangs, {} crashes\n{}",
        settings_.seconds, settings_.processes, settings_.threads, settings_.seed, started_,
        board.requests.load(), board.launches.load(), board.compiles.load(), board.disk_hits.load(),
        board.damage_found.load(), kills_, stops_, damages_, prunes_, deletions_, board.wrong.load(),
        board.failed.load(), board.hangs.load(), board.crashes.load(), passed ? "passed" : "FAILED");
    std::puts(summary.c_str());
    return passed;
  }

  SoakSettings settings_;
  std::mt19937 random_;
  base::TemporaryDir scratch_;
  Scoreboard* board_;
  Options options_{.cache_dir = scratch_.path() / "cache",
                   .cache_shared = false,
                   .emulate = 32,
                   .frozen = false,
                   .record = "",
                   .log_level = LogLevel::off,
                   .lock_timeout = 2s,
                   .on_event = [this](const Event& event) {
                     if (event.kind == Event::Kind::damaged_entry) ++board_->damage_found;
                   }};
  std::vector<Reference> references_;
  std::vector<Worker> workers_;
  long started_ = 0, kills_ = 0, stops_ = 0, damages_ = 0, prunes_ = 0, deletions_ = 0;
};

SoakSettings read_settings(std::span<char*> arguments) {
  SoakSettings settings;
  const std::map<std::string_view, int*> options{
      {"--seconds", &settings.seconds},           {"--processes", &settings.processes},
      {"--threads", &settings.threads},           {"--kernels", &settings.kernels},
      {"--hang-seconds", &settings.hang_seconds}, {"--seed", &settings.seed}};
  for (std::size_t i = 0; i < arguments.size(); i += 2) {
    const auto option = options.find(arguments[i]);
    const std::string_view text = i + 1 < arguments.size() ? arguments[i + 1] : "";
    int value = 0;
    if (option == options.end() || std::from_chars(text.begin(), text.end(), value).ptr != text.end() ||
        value < 1) {
      throw Error(Errc::invalid_argument,
                  "usage: ./dev soak [--seconds 600] [--processes 16] [--threads 8] [--kernels 24] "
                  "[--hang-seconds 90] [--seed N], each above 0");
    }
    *option->second = value;
  }
  return settings;
}

}  // namespace

int main(int count, char** values) try {
  return Soak(read_settings({values + 1, values + count})).run() ? 0 : 1;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "soak: %s\n", error.what());
  return 2;
}
