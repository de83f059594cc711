// The way of a request that has no module yet: memory, disk, compiler.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <memory>

#include "base/background.hpp"
#include "cache/disk_store.hpp"
#include "jit/compilers/compiler.hpp"
#include "jit/deploy/held_bundles.hpp"
#include "jit/recipe.hpp"
#include "jit/single_flight.hpp"
#include "jit/specialization.hpp"
#include "observe/reporter.hpp"

namespace oncejit::jit {

class Fetcher {
 public:
  /// `options` are resolved. All four outlive the fetcher.
  Fetcher(const Options& options, cache::DiskStore& disk, const observe::Reporter& reporter,
          base::Background& background);

  Fetched fetch(Specialization& specialization, const Target& target);
  /// The same, but it is not recorded as a use.
  Fetched prefetch(Specialization& specialization, const Target& target);
  /// Null while a background thread is at it.
  std::shared_ptr<const Binary> fetch_without_waiting(Specialization& specialization, const Target& target);

  /// Throws `Errc::unavailable` where it is not installed.
  Compiler& compiler(Platform platform);

  void freeze();

  /// Lets go of the binaries in memory, unless frozen. Loaded modules do not need them.
  void clear();

 private:
  /// One request on its way.
  struct Miss {
    LoadedTemplate& owner;
    Record record;
    bool damaged = false;
  };

  Fetched obtain(LoadedTemplate& owner, const Request& request, Platform platform);
  std::optional<Binary> read(Miss& miss, const std::function<cache::Found()>& find);
  void refuse_if_frozen(const Miss& miss);
  Explanation explain(const Miss& miss);
  Binary compile(Miss& miss, const Build& build);
  Fetched keep(const std::string& name, Binary binary, Outcome outcome);

  const Options& options_;
  cache::DiskStore& disk_;
  const observe::Reporter& reporter_;
  base::Background& background_;
  SingleFlight memory_;
  std::atomic<bool> frozen_{false};
  HeldBundles held_;

  base::Mutex mutex_;  // guards the two below
  std::array<std::unique_ptr<Compiler>, 3> compilers_;
  /// By template name, newest last. With these a compile has a reason even where the disk cache is unusable.
  std::map<std::string, std::deque<std::shared_ptr<const Binary>>> recent_;
};

}  // namespace oncejit::jit
