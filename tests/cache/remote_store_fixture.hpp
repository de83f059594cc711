#pragma once

#include "base/text.hpp"
#include "cache/cache_fixture.hpp"
#include "cache/remote_store.hpp"
#include "support/remote_fixture.hpp"

namespace oncejit::test {

using namespace std::chrono_literals;
using cache::RemoteStore;

inline const Binary sample = sample_binary();

inline std::string failures_of(RemoteStore& store) { return base::join(store.take_failures(), "\n"); }

inline bool never() { return false; }

}  // namespace oncejit::test
