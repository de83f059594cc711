// The engine itself: its options, devices, buffers, deployment and counters.
#include "c/handles.hpp"

using namespace oncejit;
using namespace oncejit::c;

struct oncejit_buffer {
  Buffer memory;
  DLDevice device;
  std::int64_t count;  // a view's shape points here
};

namespace {

static_assert(static_cast<int>(LogLevel::debug) + 1 == ONCEJIT_LOG_DEBUG &&
              static_cast<int>(LogLevel::error) + 1 == ONCEJIT_LOG_ERROR);

std::optional<std::filesystem::path> path_of(const char* text) {
  if (text == nullptr) return std::nullopt;
  return text;
}

std::optional<bool> switch_of(std::int32_t value, std::string_view name) {
  if (value == 0) return std::nullopt;
  if (value == ONCEJIT_ON || value == ONCEJIT_OFF) return value == ONCEJIT_ON;
  base::fail(Errc::invalid_argument, "{} is {}, but must be ONCEJIT_ON, ONCEJIT_OFF or 0", name, value);
}

std::optional<LogLevel> log_level_of(std::int32_t value) {
  if (value == 0) return std::nullopt;
  if (value == ONCEJIT_OFF) return LogLevel::off;
  if (value >= ONCEJIT_LOG_DEBUG && value <= ONCEJIT_LOG_ERROR) return static_cast<LogLevel>(value - 1);
  base::fail(Errc::invalid_argument, "log_level is {}, but must be one of ONCEJIT_LOG_*, ONCEJIT_OFF or 0",
             value);
}

void tell(const oncejit_options& listener, const Event& event) {
  const std::string kind(name_of(event.kind));
  const std::string settings = to_string(event.record.request.parameters);
  const std::string reason(name_of(event.record.why.reason));
  const oncejit_event told{.size = sizeof told,
                           .kind = kind.c_str(),
                           .template_name = event.record.name.c_str(),
                           .settings = settings.c_str(),
                           .target = event.record.request.target.c_str(),
                           .reason = reason.c_str(),
                           .message = event.message.c_str(),
                           .nanoseconds = event.duration.count()};
  listener.on_event(listener.user, &told);
}

Options options_of(const oncejit_options& given) {
  Options options;
  options.cache_dir = path_of(given.cache_dir);
  if (given.cache_max_size != nullptr) options.cache_max_size = parse_size(given.cache_max_size);
  options.frozen_manifest = path_of(given.frozen_manifest);
  options.record = path_of(given.record);
  options.nvrtc = path_of(given.nvrtc);
  options.hiprtc = path_of(given.hiprtc);
  std::vector<std::filesystem::path> folders;
  for (const char* folder : list_of(given.read_only_caches, given.read_only_cache_count, "read_only_caches"))
    folders.emplace_back(text_of(folder, "a read-only folder"));
  if (given.read_only_caches != nullptr) options.read_only_caches = folders;
  if (given.remote != nullptr) options.remote = given.remote;
  if (given.remote_secret != nullptr) options.remote_secret = given.remote_secret;
  if (given.remote_expiry != nullptr) options.remote_expiry = parse_duration(given.remote_expiry);
  if (given.remote_timeout != nullptr) options.remote_timeout = parse_duration(given.remote_timeout);
  options.remote_ca = path_of(given.remote_ca);
  options.remote_certificate = path_of(given.remote_certificate);
  options.remote_read_only = switch_of(given.remote_read_only, "remote_read_only");
  options.tuned = switch_of(given.tuned, "tuned");
  if (given.emulate != 0) options.emulate = given.emulate == ONCEJIT_OFF ? 0 : given.emulate;
  options.cache_shared = switch_of(given.cache_shared, "cache_shared");
  options.frozen = switch_of(given.frozen, "frozen");
  options.strict = switch_of(given.strict, "strict");
  options.log_level = log_level_of(given.log_level);
  if (given.lock_timeout_ms < 0)
    base::fail(Errc::invalid_argument, "lock_timeout_ms is {}, but cannot be negative",
               given.lock_timeout_ms);
  if (given.lock_timeout_ms > 0) options.lock_timeout = std::chrono::milliseconds(given.lock_timeout_ms);
  if (given.log_sink != nullptr) {
    options.log_sink = [given](LogLevel level, std::string_view line) {
      given.log_sink(given.user, static_cast<std::int32_t>(level) + 1, std::string(line).c_str());
    };
  }
  if (given.on_event != nullptr) options.on_event = [given](const Event& event) { tell(given, event); };
  return options;
}

DLDevice place_of(const DeviceInfo& device) { return to_dlpack(device.target.platform(), device.index); }

void refuse_failures(const std::vector<WarmReport>& reports) {
  std::optional<Errc> first;
  std::string text = "warming failed for:";
  for (const auto& report : reports) {
    for (const auto& item : report.items) {
      if (!item.failure) continue;
      if (!first) first = item.failure->code();
      text += base::format("\n  {}: {}", item.label(), item.failure->what());
    }
  }
  if (first) throw Error(*first, text);
}

/// Made while this file is compiled, so that listing the names cannot fail.
constexpr auto counter_names = [] {
  std::array<std::array<char, 40>, counter_fields.size() + reason_names.size()> names{};
  std::size_t count = 0;
  for (const auto& field : counter_fields) std::ranges::copy(field.first, names[count++].begin());
  for (const std::string_view reason : reason_names)
    std::ranges::copy(reason,
                      std::ranges::copy(std::string_view("compiles_for_"), names[count++].begin()).out);
  return names;
}();

std::uint64_t counter_named(const Counters& counters, std::string_view name) {
  std::vector<std::string_view> known;
  for (std::size_t i = 0; i < counter_names.size(); ++i) {
    if (known.emplace_back(counter_names[i].data()) != name) continue;
    return i < counter_fields.size() ? counters.*counter_fields[i].second
                                     : counters.compiles_by_reason[i - counter_fields.size()];
  }
  base::fail(Errc::invalid_argument, "no counter is called '{}'; there are: {}", name,
             base::join(known, ", "));
}

}  // namespace

oncejit_status oncejit_engine_create(const oncejit_options* options, oncejit_engine** engine,
                                     char** message) {
  return guarded(message, [&] {
    auto& made = result(engine, "engine");
    made = new oncejit_engine(options != nullptr ? options_of(read_struct(options, "options")) : Options());
  });
}

void oncejit_engine_destroy(oncejit_engine* engine) { delete engine; }

oncejit_status oncejit_device_count(oncejit_engine* engine, int32_t* count, char** message) {
  return guarded(message, [&] {
    auto& found = result(count, "count");
    found = static_cast<std::int32_t>(engine_of(engine).devices().size());
  });
}

oncejit_status oncejit_device_describe(oncejit_engine* engine, int32_t index, oncejit_device_info* info,
                                       char** message) {
  return guarded(message, [&] {
    const DeviceInfo& device = engine_of(engine).device(index);
    oncejit_device_info found{.device = place_of(device),
                              .warp_size = device.warp_size,
                              .multiprocessors = device.multiprocessors,
                              .max_shared_bytes = device.max_shared_bytes};
    device.name.copy(found.name, sizeof found.name - 1);
    device.target.name().copy(found.target, sizeof found.target - 1);
    write_struct(info, found, "info");
  });
}

oncejit_status oncejit_synchronize(oncejit_engine* engine, DLDevice device, void* stream, char** message) {
  return guarded(message, [&] { engine_of(engine).synchronize(device_of(device), stream); });
}

oncejit_status oncejit_buffer_create(oncejit_engine* engine, DLDataType dtype, size_t count, DLDevice device,
                                     oncejit_buffer** buffer, char** message) {
  return guarded(message, [&] {
    auto& made = result(buffer, "buffer");
    const Engine& owner = engine_of(engine);
    const Device place = device_of(device);
    made = new oncejit_buffer{owner.allocate(dtype_of(dtype, "dtype"), count, place),
                              place_of(owner.device(place)), static_cast<std::int64_t>(count)};
  });
}

void oncejit_buffer_destroy(oncejit_buffer* buffer) { delete buffer; }

oncejit_status oncejit_buffer_view(oncejit_buffer* buffer, DLTensor* view, char** message) {
  return guarded(message, [&] {
    DLTensor& whole = result(view, "view");
    auto& [memory, device, count] = required(buffer, "buffer");
    whole = {memory.data(), device, 1, to_dlpack(memory.dtype()), &count, nullptr, 0};
  });
}

oncejit_status oncejit_buffer_write(oncejit_buffer* buffer, size_t first, const void* from, size_t bytes,
                                    char** message) {
  return guarded(message, [&] {
    required(buffer, "buffer")
        .memory.write_at(first, list_of(static_cast<const std::byte*>(from), bytes, "from"));
  });
}

oncejit_status oncejit_buffer_read(oncejit_buffer* buffer, size_t first, void* to, size_t bytes,
                                   char** message) {
  return guarded(message, [&] {
    required(buffer, "buffer").memory.read_at(first, list_of(static_cast<std::byte*>(to), bytes, "to"));
  });
}

oncejit_status oncejit_warm(oncejit_engine* engine, const oncejit_warm_options* options, char** message) {
  return guarded(message, [&] {
    Engine& owner = engine_of(engine);
    const auto given = read_struct(options, "options");
    WarmOptions warming{.jobs = static_cast<unsigned>(std::min<std::size_t>(given.jobs, ~0U))};
    for (const char* target : list_of(given.targets, given.target_count, "targets"))
      warming.targets.emplace_back(text_of(target, "a target"));
    std::vector<Kernel> kernels;
    for (const auto& kernel : list_of(given.kernels, given.kernel_count, "kernels"))
      kernels.push_back(kernel_of(kernel));
    if (given.manifest == nullptr && given.kernels == nullptr)
      throw Error(Errc::invalid_argument, "there is nothing to warm; give a manifest or kernels");

    std::vector<WarmReport> reports;
    if (given.manifest != nullptr) reports.push_back(owner.warm(Manifest::read(given.manifest), warming));
    if (!kernels.empty()) reports.push_back(owner.warm(kernels, warming));
    refuse_failures(reports);
  });
}

oncejit_status oncejit_freeze(oncejit_engine* engine, const char* manifest, char** message) {
  return guarded(message, [&] {
    Engine& owner = engine_of(engine);
    manifest != nullptr ? owner.freeze(Manifest::read(manifest)) : owner.freeze();
  });
}

oncejit_status oncejit_record(oncejit_engine* engine, const char* manifest, char** message) {
  return guarded(message, [&] { engine_of(engine).manifest().add_to(text_of(manifest, "manifest")); });
}

const char* oncejit_counter_name(size_t index) {
  return index < counter_names.size() ? counter_names[index].data() : nullptr;
}

oncejit_status oncejit_counter(oncejit_engine* engine, const char* template_name, const char* counter,
                               uint64_t* value, char** message) {
  return guarded(message, [&] {
    auto& found = result(value, "value");
    CountersByTemplate all = engine_of(engine).counters_by_template();
    found = counter_named(template_name != nullptr ? all[template_name] : total(all),
                          text_of(counter, "counter"));
  });
}

oncejit_status oncejit_prometheus_text(oncejit_engine* engine, char** text, char** message) {
  return guarded(message, [&] {
    auto& made = result(text, "text");
    made = copy_of(prometheus_text(engine_of(engine).counters_by_template()));
    if (made == nullptr) throw std::bad_alloc();
  });
}
