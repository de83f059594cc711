#include "jit/fetcher.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "jit/census.hpp"
#include "jit/engine_state.hpp"
#include "jit/loaded_template.hpp"

namespace oncejit::jit {
namespace {

double milliseconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

void note_use(const Specialization& specialization, const Target& target) {
  LoadedTemplate& owner = specialization.owner();
  if (owner.is_for_trials()) return;
  // Another model, or a later tuning, has another winner. The untuned specialization stands for them all.
  if (owner.engine().winners().has_won(specialization))
    owner.engine().recorder().note(owner.untuned(specialization), target);
  owner.engine().recorder().note(specialization, target);
}

}  // namespace

Fetcher::Fetcher(const Options& options, cache::DiskStore& disk, const observe::Reporter& reporter,
                 base::Background& background, Winners& winners)
    : options_(options), disk_(disk), reporter_(reporter), background_(background), winners_(winners) {
  if (options.remote != "") remote_.emplace(options);
}

void Fetcher::freeze() {
  frozen_ = true;
  held_.hold(disk_.bundled());
  winners_.hold();
}

Fetched Fetcher::fetch(Specialization& specialization, const Target& target) {
  Fetched fetched = get(specialization, target);
  note_use(specialization, target);
  return fetched;
}

Fetched Fetcher::prefetch(Specialization& specialization, const Target& target) {
  const auto get_and_share = [&](Specialization& wanted) {
    Fetched fetched = get(wanted, target);
    // A build machine feeds the server also with what its own folder had.
    if (fetched.outcome < Outcome::remote && !frozen_)
      with_remote(wanted.owner(), [&](cache::RemoteStore& remote) { remote.offer(*fetched.binary); });
    return fetched;
  };
  Fetched fetched = get_and_share(specialization);
  for (Specialization* winner : winners_.to_warm(specialization, target))
    fetched.outcome = std::max(fetched.outcome, get_and_share(*winner).outcome);
  return fetched;
}

void Fetcher::get_ahead(Specialization& specialization, const Target& target) {
  const Fetched fetched = find(specialization, target);
  const std::scoped_lock lock(mutex_);
  if (fetched.outcome != Outcome::memory) got_ahead_[fetched.binary] = fetched.outcome;
}

Fetched Fetcher::get(Specialization& specialization, const Target& target) {
  Fetched fetched = find(specialization, target);
  if (fetched.outcome != Outcome::memory) return fetched;
  const std::scoped_lock lock(mutex_);
  if (const auto ahead = got_ahead_.extract(fetched.binary)) return {fetched.binary, ahead.mapped()};
  specialization.owner().counters().add({.memory_hits = 1});
  return fetched;
}

Fetched Fetcher::find(Specialization& specialization, const Target& target) {
  LoadedTemplate& owner = specialization.owner();
  const Request request = owner.recipe().request(specialization.settings(), target);
  Counters increase;
  Fetched fetched = memory_.get(
      request.digest(), [&] { return obtain(owner, request, target.platform()); }, increase.wait_ns);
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
  if (frozen_ || build == nullptr) {
    if (auto shared = download(miss)) return keep(name, std::move(*shared), Outcome::remote);
    refuse_if_frozen(miss);
    base::fail(Errc::unavailable, "{} is in no bundle and cannot be compiled: {}", describe(miss.record),
               why_no_compiler);
  }

  // The remote comes after this lock, so that the ranks on one machine download an entry once.
  const observe::Stopwatch waiting;
  const cache::KeyLock lock = disk_.lock(miss.record.request.key());
  owner.counters().add({.wait_ns = waiting.nanoseconds()});
  if (auto arrived = read(miss, find_entry)) return keep(name, std::move(*arrived), Outcome::disk);
  return download_or_compile(miss, *build);
}

Fetched Fetcher::download_or_compile(Miss& miss, const Build& build) {
  LoadedTemplate& owner = miss.owner;
  auto shared = download(miss);
  std::shared_ptr<cache::Lease> lease;
  if (remote_ && !shared) {
    const observe::Stopwatch waiting;
    lease = remote_->lease(miss.record.request.key(), [&] { return (shared = download(miss)).has_value(); });
    owner.counters().add({.wait_ns = waiting.nanoseconds()});
    report_remote_failures(owner);
    if (lease) shared = download(miss);  // its last holder may have finished just now
  }
  if (shared) return keep(miss.record.name, std::move(*shared), Outcome::remote);

  // The waits can be long.
  refuse_if_frozen(miss);
  base::Background::leave_if_cancelled();
  Binary binary = compile(miss, build);
  with_remote(owner, [&](cache::RemoteStore& remote) {
    remote.put(binary);
    lease.reset();
  });
  store(miss, binary);
  owner.engine().save_counters();
  return keep(miss.record.name, std::move(binary), Outcome::compiled);
}

void Fetcher::store(const Miss& miss, const Binary& binary) {
  const observe::Stopwatch writing;
  // This machine would never look for another compiler's binary under its key.
  binary.record.request == miss.record.request ? disk_.put(binary) : disk_.put_bundled(binary);
  miss.owner.counters().add({.disk_ns = writing.nanoseconds()});
}

std::optional<Binary> Fetcher::read(Miss& miss, const std::function<cache::Found()>& find) {
  const observe::Stopwatch reading;
  cache::Found found = find();
  miss.owner.counters().add({.disk_hits = found.binary ? 1U : 0U, .disk_ns = reading.nanoseconds()});
  return accept(miss, std::move(found), Outcome::disk, reading.elapsed());
}

std::optional<Binary> Fetcher::download(Miss& miss) {
  const observe::Stopwatch reading;
  const Request& request = miss.record.request;
  cache::Found found;
  with_remote(miss.owner, [&](cache::RemoteStore& remote) {
    if (!miss.record.compiler.empty()) found = remote.find(request.key());
    // What cannot compile is better served by another compiler's binary than by none, as with a bundle.
    if (!found.binary && (frozen_ || miss.record.compiler.empty())) {
      if (auto any = remote.find_any(request.digest()); any.binary || found.damage.empty())
        found = std::move(any);
    }
  });
  if (found.binary) miss.owner.counters().add({.remote_hits = 1});
  auto binary = accept(miss, std::move(found), Outcome::remote, reading.elapsed());
  if (binary) store(miss, *binary);
  return binary;
}

std::optional<Binary> Fetcher::accept(Miss& miss, cache::Found found, Outcome tier,
                                      std::chrono::nanoseconds duration) {
  const bool remote = tier == Outcome::remote;
  // An entry is looked for several times, and is still the same damaged entry then.
  if (!found.damage.empty() && !std::exchange(remote ? miss.damaged_on_remote : miss.damaged, true)) {
    miss.owner.counters().add({.damaged_entries = 1});
    reporter_.report(LogLevel::warn, {Event::Kind::damaged_entry, miss.record, duration,
                                      base::format("ignoring the damaged cache entry of {}: {}",
                                                   describe(miss.record), found.damage)});
  }
  if (found.binary) {
    Record record = found.binary->record;
    record.name = miss.record.name;
    reporter_.report(LogLevel::debug,
                     {remote ? Event::Kind::remote_hit : Event::Kind::disk_hit, record, duration,
                      base::format("read {} from the {} in {:.2f} ms", describe(record),
                                   remote ? "remote cache" : "cache", milliseconds(duration))});
  }
  return std::move(found.binary);
}

void Fetcher::with_remote(LoadedTemplate& owner, const std::function<void(cache::RemoteStore&)>& work) {
  if (!remote_) return;
  const observe::Stopwatch working;
  work(*remote_);
  owner.counters().add({.remote_ns = working.nanoseconds()});
  report_remote_failures(owner);
}

void Fetcher::report_remote_failures(LoadedTemplate& owner) {
  for (auto& failure : remote_->take_failures()) {
    owner.counters().add({.remote_errors = 1});
    reporter_.report(LogLevel::warn,
                     {Event::Kind::remote_failed, {.name = owner.recipe().name()}, {}, std::move(failure)});
  }
}

void Fetcher::refuse_if_frozen(const Miss& miss) {
  if (!frozen_) return;
  const bool has_compiler = !miss.record.compiler.empty();
  base::fail(Errc::frozen,
             "{} is not in the cache ({}), and the engine is frozen; add it to the manifest and {}",
             describe(miss.record), explain(miss).text,
             has_compiler || remote_ ? "warm again"
                                     : "warm, pack and unpack again: with no compiler, only bundles serve");
}

Explanation Fetcher::explain(const Miss& miss) {
  if (miss.damaged || miss.damaged_on_remote)
    return {Reason::damaged, "its cache entry was damaged", miss.record.request.key()};
  return recent_.explain(miss.record, miss.owner.recipe());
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
  recent_.add(name, kept);
  return {kept, outcome};
}

void Fetcher::clear() {
  memory_.clear(/*keep_binaries=*/frozen_);  // a frozen engine could not get them back
  if (remote_) remote_->disconnect();
  recent_.clear();
  const std::scoped_lock lock(mutex_);
  got_ahead_.clear();
}

}  // namespace oncejit::jit
