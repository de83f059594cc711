#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "base/fork.hpp"
#include "cache/disk_store.hpp"
#include "jit/recipe.hpp"

namespace oncejit::jit {

/// What a miss is compared with, to give it a reason. The latest binaries of each template are kept in
/// memory, so that there is one even where the disk cache is unusable.
class RecentBinaries {
 public:
  explicit RecentBinaries(cache::DiskStore& disk) : disk_(disk) {}

  void add(const std::string& name, std::shared_ptr<const Binary> binary);
  Explanation explain(const Record& wanted, const Recipe& recipe);
  void clear();

 private:
  cache::DiskStore& disk_;
  base::Mutex mutex_;                                                         // guards `by_name_`
  std::map<std::string, std::deque<std::shared_ptr<const Binary>>> by_name_;  // newest last
};

}  // namespace oncejit::jit
