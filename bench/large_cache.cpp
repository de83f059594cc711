// What the number of entries in the cache folder costs, with the folder in the page cache. It needs NVRTC and
// no GPU. It is a program of its own because it writes entries that no compiler made, which the public API
// cannot do.
#include <algorithm>
#include <chrono>
#include <map>

#include <benchmark/benchmark.h>

#include <oncejit/cache.hpp>
#include <oncejit/oncejit.hpp>

#include "base/process.hpp"
#include "base/text.hpp"
#include "cache/disk_store.hpp"
#include "cache/entry_format.hpp"
#include "cache/history.hpp"

namespace {

using namespace oncejit;

Kernel fill_kernel(Engine& engine, int value) {
  return engine
      .load_source("fill", R"(#pragma oncejit kernel fill
        #pragma oncejit specialize value: 1 2
        template <int value> __global__ void fill(int* out) { *out = value; })")
      .specialize({{"value", value}});
}

/// One real entry, for `value=1`, among others of the same template.
class FilledCache {
 public:
  static const FilledCache& with(std::int64_t entries) {
    static std::map<std::int64_t, FilledCache> made;
    return made.try_emplace(entries, entries).first->second;
  }

  explicit FilledCache(std::int64_t entries) {
    Engine engine(options(false));
    Binary other = *fill_kernel(engine, 1).compile(target).binary;
    other.code.resize(1024);  // so that an entry takes one block of the disk
    other.listing.clear();
    cache::DiskStore store({.dir = dir_.path()});
    const cache::Folder root = cache::make_root(dir_.path(), false);
    for (std::int64_t left = entries - 1; left > 0; --left) {
      other.record.request.parameters = {{"value", std::to_string(2 + left)}};
      const std::string name = other.record.request.key().hex();
      if (std::cmp_less_equal(left, cache::history_length)) {
        store.put(other);  // slower, and only the last ones would stay in the history
      } else {
        cache::Shard::make(root, cache::Shelf::entries, name)
            .folder.create(name)
            .write(cache::encode_entry(other));
      }
    }
    if (const auto sound = Cache(options(false)).verify().sound; std::cmp_not_equal(sound, entries))
      base::fail(Errc::io, "{} holds {} of its {} entries", dir_.path().native(), sound, entries);
  }

  [[nodiscard]] Options options(bool frozen) const {
    return {
        .cache_dir = dir_.path(), .cache_max_size = 0, .frozen = frozen, .frozen_manifest = "", .record = ""};
  }

  const Target target{"sm_90"};

 private:
  base::TemporaryDir dir_;
};

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Reports the median of what `sample` gives for a cache of the row's size.
template <class Sample>
void report_median(benchmark::State& state, int count, const Sample& sample) try {
  const FilledCache& cache = FilledCache::with(state.range());
  for ([[maybe_unused]] const auto each : state) {
    std::vector<double> seconds(count);
    std::ranges::generate(seconds, [&] { return sample(cache); });
    std::ranges::sort(seconds);
    state.SetIterationTime(seconds[count / 2]);
  }
} catch (const Error& error) {
  state.SkipWithError(error.what());
}

/// The first request of a new engine that has found its compiler.
void disk_hit(benchmark::State& state) {
  report_median(state, 501, [](const FilledCache& cache) {
    Engine engine(cache.options(false));
    const Kernel kernel = fill_kernel(engine, 1);
    std::ignore = engine.compiler(Platform::cuda);
    return seconds_for([&] {
      if (kernel.compile(cache.target).outcome != Outcome::disk) throw Error(Errc::io, "it was no disk hit");
    });
  });
}

/// A frozen engine looks for the entry and explains the miss as any other does, and then compiles nothing.
void explained_miss(benchmark::State& state) {
  report_median(state, 501, [](const FilledCache& cache) {
    Engine engine(cache.options(true));
    const Kernel kernel = fill_kernel(engine, 2);
    std::ignore = engine.compiler(Platform::cuda);
    std::string refusal;
    const double seconds = seconds_for([&] {
      try {
        kernel.compile(cache.target);
      } catch (const Error& error) {
        refusal = error.what();
      }
    });
    if (refusal.find("value changed from 3 to 2") == std::string::npos)
      base::fail(Errc::io, "the miss was not explained: {}", refusal);
    return seconds;
  });
}

/// The whole command, which lies beside this program, with its output read back.
void list(benchmark::State& state, bool json) {
  report_median(state, 5, [&](const FilledCache& cache) {
    base::Command command{{std::filesystem::read_symlink("/proc/self/exe").replace_filename("oncejit"),
                           "list", "--cache-dir", cache.options(false).cache_dir.value_or("")}};
    if (json) command.arguments.emplace_back("--json");
    base::Finished finished;
    const double seconds = seconds_for([&] { finished = base::run(command); });
    std::int64_t rows = 0;
    for (std::size_t at = 0; (at = finished.output.find(cache.target.name(), at)) != std::string::npos; ++at)
      ++rows;
    if (rows != state.range()) base::fail(Errc::io, "it listed {} entries: {}", rows, finished.errors);
    return seconds;
  });
}

/// At 100 entries the template's history is already full.
void by_size(benchmark::internal::Benchmark* row) {
  row->ArgName("entries")->Arg(10)->Arg(100)->Arg(100'000)->Iterations(1)->UseManualTime();
}

BENCHMARK(disk_hit)->Apply(by_size)->Unit(benchmark::kMicrosecond);
BENCHMARK(explained_miss)->Apply(by_size)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(list, text, false)->Apply(by_size)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(list, json, true)->Apply(by_size)->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
