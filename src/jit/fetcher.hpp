// The way of a request that has no module yet: memory, disk, remote, compiler.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "base/background.hpp"
#include "cache/disk_store.hpp"
#include "cache/remote_store.hpp"
#include "jit/compilers/compiler.hpp"
#include "jit/deploy/held_bundles.hpp"
#include "jit/recent_binaries.hpp"
#include "jit/recipe.hpp"
#include "jit/single_flight.hpp"
#include "jit/specialization.hpp"
#include "jit/tuning/winners.hpp"
#include "observe/reporter.hpp"

namespace oncejit::jit {

class Fetcher {
 public:
  /// `options` are resolved. All five outlive the fetcher.
  Fetcher(const Options& options, cache::DiskStore& disk, const observe::Reporter& reporter,
          base::Background& background, Winners& winners);

  Fetched fetch(Specialization& specialization, const Target& target);
  /// For warming, which is no use. It also gets the winners of tuning that a use may be given instead, and
  /// sees that the remote has them all. The outcome is the farthest of theirs.
  Fetched prefetch(Specialization& specialization, const Target& target);
  /// To learn whether the binary can be had. The next request for it is given the outcome, as if it had done
  /// the work.
  void get_ahead(Specialization& specialization, const Target& target);
  /// Null while a background thread is at it.
  std::shared_ptr<const Binary> fetch_without_waiting(Specialization& specialization, const Target& target);

  /// Throws `Errc::unavailable` where it is not installed.
  Compiler& compiler(Platform platform);

  void freeze();
  [[nodiscard]] bool frozen() const { return frozen_; }

  /// Runs `work` if there is a remote, and counts its time and its failures for `owner`.
  void with_remote(LoadedTemplate& owner, const std::function<void(cache::RemoteStore&)>& work);

  /// Lets go of the binaries in memory, unless frozen. Loaded modules do not need them. Closes the
  /// connections to the remote.
  void clear();

 private:
  /// One request on its way.
  struct Miss {
    LoadedTemplate& owner;
    Record record;
    bool damaged = false;
    bool damaged_on_remote = false;
  };

  Fetched get(Specialization& specialization, const Target& target);
  Fetched find(Specialization& specialization, const Target& target);
  Fetched obtain(LoadedTemplate& owner, const Request& request, Platform platform);
  Fetched download_or_compile(Miss& miss, const Build& build);
  std::optional<Binary> read(Miss& miss, const std::function<cache::Found()>& find);
  std::optional<Binary> download(Miss& miss);
  std::optional<Binary> accept(Miss& miss, cache::Found found, Outcome tier,
                               std::chrono::nanoseconds duration);
  void report_remote_failures(LoadedTemplate& owner);
  void store(const Miss& miss, const Binary& binary);
  void refuse_if_frozen(const Miss& miss);
  Explanation explain(const Miss& miss);
  Binary compile(Miss& miss, const Build& build);
  Fetched keep(const std::string& name, Binary binary, Outcome outcome);

  const Options& options_;
  cache::DiskStore& disk_;
  const observe::Reporter& reporter_;
  base::Background& background_;
  Winners& winners_;
  std::optional<cache::RemoteStore> remote_;
  SingleFlight memory_;
  std::atomic<bool> frozen_{false};
  HeldBundles held_;
  RecentBinaries recent_{disk_};

  base::Mutex mutex_;  // guards the two below
  std::array<std::unique_ptr<Compiler>, 3> compilers_;
  std::map<std::shared_ptr<const Binary>, Outcome> got_ahead_;
};

}  // namespace oncejit::jit
