#include "jit/fetcher.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cache/explain.hpp"
#include "jit/census.hpp"
#include "jit/engine_state.hpp"
#include "jit/loaded_template.hpp"

namespace oncejit::jit {
namespace {

constexpr std::size_t recent_binaries_kept = 64;

double milliseconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

void note_use(const Specialization& specialization, const Target& target) {
  specialization.owner().engine().recorder().note(specialization, target);
}

}  // namespace

Fetcher::Fetcher(const Options& options, cache::DiskStore& disk, const observe::Reporter& reporter,
                 base::Background& background)
    : options_(options), disk_(disk), reporter_(reporter), background_(background) {}

void Fetcher::freeze() {
  frozen_ = true;
  held_.read(options_);
}

Fetched Fetcher::fetch(Specialization& specialization, const Target& target) {
  Fetched fetched = prefetch(specialization, target);
  note_use(specialization, target);
  return fetched;
}

Fetched Fetcher::prefetch(Specialization& specialization, const Target& target) {
  LoadedTemplate& owner = specialization.owner();
  const Request request = owner.recipe().request(specialization.settings(), target);
  Counters increase;
  Fetched fetched = memory_.get(
      request.digest(), [&] { return obtain(owner, request, target.platform()); }, increase.wait_ns);
  increase.memory_hits = fetched.outcome == Outcome::memory ? 1 : 0;
  owner.counters().add(increase);
  tell_census(specialization, fetched.outcome == Outcome::compiled ? &fetched.binary->record : nullptr);
  return fetched;
}

std::shared_ptr<const Binary> Fetcher::fetch_without_waiting(Specialization& specialization,
                                                             const Target& target) {
  const auto job = [this, &specialization, target] {
    try {
      fetch(specialization, target);
    } catch (const std::exception& error) {  // `memory_` keeps it for the next poll
      reporter_.log(LogLevel::debug, error.what());
    }
  };
  const Request request = specialization.owner().recipe().request(specialization.settings(), target);
  auto binary = memory_.poll(request.digest(), [&] {
    if (!background_.submit(job)) job();
  });
  if (binary) note_use(specialization, target);
  return binary;
}

Compiler& Fetcher::compiler(Platform platform) {
  const std::scoped_lock lock(mutex_);
  auto& found = compilers_.at(static_cast<std::size_t>(platform));
  if (found) return *found;
  switch (platform) {
    case Platform::cuda: found = find_nvrtc(options_.nvrtc.value_or("")); break;
    case Platform::hip: found = find_hiprtc(options_.hiprtc.value_or("")); break;
    case Platform::host: found = find_host_compiler(); break;
  }
  return *found;
}

Fetched Fetcher::obtain(LoadedTemplate& owner, const Request& request, Platform platform) {
  const std::string& name = owner.recipe().name();
  Miss miss{owner, {.name = name, .request = request}};
  const auto find_entry = [&] { return disk_.find(miss.record.request.key()); };

  const Build* build = nullptr;
  std::string why_no_compiler;
  try {
    build = &owner.build_for(compiler(platform));
    miss.record.compiler = build->toolchain().description;
    miss.record.request.toolchain = build->toolchain_hash();
  } catch (const Error& error) {
    if (error.code() != Errc::unavailable) throw;
    why_no_compiler = error.what();
  }

  auto stored = build != nullptr ? read(miss, find_entry) : std::nullopt;
  if (!stored) stored = read(miss, [&] { return disk_.find_bundled(request.digest()); });
  if (!stored) stored = read(miss, [&] { return cache::Found{held_.find(request.digest())}; });
  if (stored) return keep(name, std::move(*stored), Outcome::disk);
  refuse_if_frozen(miss);
  if (build == nullptr) {
    base::fail(Errc::unavailable, "{} is in no bundle and cannot be compiled: {}", describe(miss.record),
               why_no_compiler);
  }

  const observe::Stopwatch waiting;
  const cache::KeyLock lock = disk_.lock(miss.record.request.key());
  owner.counters().add({.wait_ns = waiting.nanoseconds()});
  if (auto arrived = read(miss, find_entry)) return keep(name, std::move(*arrived), Outcome::disk);

  refuse_if_frozen(miss);  // the wait for the lock can be long
  Binary binary = compile(miss, *build);
  const observe::Stopwatch writing;
  disk_.put(binary);
  owner.counters().add({.disk_ns = writing.nanoseconds()});
  owner.engine().save_counters();
  return keep(name, std::move(binary), Outcome::compiled);
}

std::optional<Binary> Fetcher::read(Miss& miss, const std::function<cache::Found()>& find) {
  const observe::Stopwatch reading;
  cache::Found found = find();
  // The entry is looked for again under the lock, and is still the same damaged entry then.
  const bool newly_damaged = !found.damage.empty() && !std::exchange(miss.damaged, true);
  const auto duration = reading.elapsed();
  miss.owner.counters().add({.disk_hits = found.binary ? 1U : 0U,
                             .damaged_entries = newly_damaged ? 1U : 0U,
                             .disk_ns = static_cast<std::uint64_t>(duration.count())});
  if (newly_damaged) {
    reporter_.report(LogLevel::warn, {Event::Kind::damaged_entry, miss.record, duration,
                                      base::format("ignoring the damaged cache entry of {}: {}",
                                                   describe(miss.record), found.damage)});
  }
  if (found.binary) {
    Record record = found.binary->record;
    record.name = miss.record.name;
    reporter_.report(LogLevel::debug, {Event::Kind::disk_hit, record, duration,
                                       base::format("read {} from the cache in {:.2f} ms", describe(record),
                                                    milliseconds(duration))});
  }
  return std::move(found.binary);
}

void Fetcher::refuse_if_frozen(const Miss& miss) {
  if (!frozen_) return;
  const bool has_compiler = !miss.record.compiler.empty();
  base::fail(
      Errc::frozen, "{} is not in the cache ({}), and the engine is frozen; add it to the manifest and {}",
      describe(miss.record), explain(miss).text,
      has_compiler ? "warm again" : "warm, pack and unpack again: with no compiler, only bundles serve");
}

Explanation Fetcher::explain(const Miss& miss) {
  if (miss.damaged) return {Reason::damaged, "its cache entry was damaged", miss.record.request.key()};
  std::deque<std::shared_ptr<const Binary>> in_memory;
  {
    const std::scoped_lock lock(mutex_);
    in_memory = recent_[miss.record.name];
  }
  std::vector<Record> known = disk_.recent(miss.record.name);
  for (const auto& binary : in_memory) known.push_back(binary->record);
  return cache::explain(miss.record, miss.owner.recipe().sources().files(), known, [&](const Key& key) {
    const auto held =
        std::ranges::find(in_memory, key, [](const auto& binary) { return binary->record.request.key(); });
    if (held != in_memory.end()) return std::optional(**held);
    if (auto compiled = disk_.peek(key)) return compiled;
    const auto bundled = std::ranges::find(known, key, [](const Record& each) { return each.request.key(); });
    return disk_.find_bundled(bundled->request.digest()).binary;
  });
}

Binary Fetcher::compile(Miss& miss, const Build& build) {
  Record& record = miss.record;
  record.why = explain(miss);
  record.created = std::chrono::time_point_cast<std::chrono::seconds>(std::chrono::system_clock::now());
  const std::string what = describe(record);
  reporter_.report(
      LogLevel::debug,
      {Event::Kind::compile_started, record, {}, base::format("compiling {}: {}", what, record.why.text)});

  const observe::Stopwatch compiling;
  Build::Product product;
  try {
    const observe::ProfilerRange range(base::format("oncejit: compile {}: {}", what, record.why.text));
    product = build.compile(record);
  } catch (const std::exception& error) {
    miss.owner.counters().add({.compile_failures = 1, .compile_ns = compiling.nanoseconds()});
    // The caller gets the error, so by default it is not printed a second time.
    reporter_.report(LogLevel::info,
                     {Event::Kind::compile_failed, record, compiling.elapsed(), error.what()});
    throw;
  }

  product.binary.record.compile_time = record.compile_time = compiling.elapsed();
  Counters increase{.compiles = 1, .compile_ns = static_cast<std::uint64_t>(record.compile_time.count())};
  increase.compiles_by_reason.at(static_cast<std::size_t>(record.why.reason)) = 1;
  miss.owner.counters().add(increase);
  if (!product.warnings.empty())
    reporter_.log(LogLevel::warn, base::format("{}:\n{}", what, base::trim(product.warnings)));
  reporter_.report(LogLevel::info, {Event::Kind::compiled, record, record.compile_time,
                                    base::format("compiled {} in {:.0f} ms: {}", what,
                                                 milliseconds(record.compile_time), record.why.text)});
  return std::move(product.binary);
}

Fetched Fetcher::keep(const std::string& name, Binary binary, Outcome outcome) {
  auto kept = std::make_shared<const Binary>(std::move(binary));
  const std::scoped_lock lock(mutex_);
  auto& recent = recent_[name];
  recent.push_back(kept);
  if (recent.size() > recent_binaries_kept) recent.pop_front();
  return {kept, outcome};
}

void Fetcher::clear() {
  memory_.clear(/*keep_binaries=*/frozen_);  // a frozen engine could not get them back
  const std::scoped_lock lock(mutex_);
  recent_.clear();
}

}  // namespace oncejit::jit
