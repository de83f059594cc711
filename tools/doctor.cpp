#include <algorithm>

#include "commands.hpp"
#include "exercise.hpp"
#include "records.hpp"
#include "rope_trial.hpp"
#include "table.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

struct Check {
  /// `absent` is what a sound machine may well lack, and `unsupported` what a sound device cannot run. A
  /// device has the last of its own and its operations'.
  enum class Status : std::uint8_t { unsupported, ok, absent, warning, fault };

  std::string name;
  Status status;
  std::string detail;
  std::optional<std::uint64_t> bytes_per_second;
  std::vector<Check> operations;  // of a device
};
using Status = Check::Status;
constexpr std::array status_names{"unsupported", "ok", "absent", "warning", "fault"};
constexpr std::array status_styles{Style::dim, Style::green, Style::dim, Style::yellow, Style::red};

Settings options_in_force(const Options& options) {
  constexpr std::array levels{"debug", "info", "warn", "error", "off"};
  const auto yes_or_no = [](std::optional<bool> value) { return value == true ? "yes" : "no"; };
  const std::vector<std::string> folders(options.read_only_caches->begin(), options.read_only_caches->end());
  return {{"ONCEJIT_CACHE_DIR", *options.cache_dir},
          {"ONCEJIT_CACHE_MAX_SIZE", size_text(*options.cache_max_size)},
          {"ONCEJIT_CACHE_SHARED", yes_or_no(options.cache_shared)},
          {"ONCEJIT_READ_ONLY_CACHES", joined(folders, ":")},
          {"ONCEJIT_REMOTE", remote_name(*options.remote)},
          {"ONCEJIT_REMOTE_SECRET", options.remote_secret != "" ? "set" : ""},
          {"ONCEJIT_REMOTE_READ_ONLY", yes_or_no(options.remote_read_only)},
          {"ONCEJIT_TUNED", yes_or_no(options.tuned)},
          {"ONCEJIT_EMULATE", std::to_string(*options.emulate)},
          {"ONCEJIT_FROZEN",
           options.frozen_manifest != "" ? options.frozen_manifest->native() : yes_or_no(options.frozen)},
          {"ONCEJIT_RECORD", *options.record},
          {"ONCEJIT_STRICT", yes_or_no(options.strict)},
          {"ONCEJIT_LOG", levels.at(static_cast<std::size_t>(*options.log_level))},
          {"ONCEJIT_NVRTC", *options.nvrtc},
          {"ONCEJIT_HIPRTC", *options.hiprtc}};
}

Check check_cache(const Cache& cache, bool shared) try {
  const Verification found = cache.verify();
  if (!found.damaged.empty()) {
    return {"cache", Status::fault,
            format("{}; run `oncejit verify --repair`", counted(found.damaged.size(), "damaged entry"))};
  }
  try {
    cache.check_writable();
  } catch (const Error& error) {  // a read-only cache is a way to deploy
    return {"cache", Status::warning, format("nothing new can be stored: {}", error.what())};
  }
  return {"cache", Status::ok,
          format("{}, none damaged; writable; {}", counted(found.sound, "entry"),
                 shared ? "shared, so all who can write it are trusted" : "no other user can write it")};
} catch (const Error& error) {
  return {"cache", Status::fault, error.what()};
}

Check check_server(const Options& options) try {
  check_remote(options);
  return {"remote", Status::ok, format("{} answers", remote_name(*options.remote))};
} catch (const Error& error) {  // an engine goes on without its server, but does not start with bad settings
  return {"remote", error.code() == Errc::io ? Status::warning : Status::fault, error.what()};
}

Check check_frozen_start(const Options& options) try {
  const Engine engine(options);
  return {"manifest", Status::ok, "the cache holds all that a frozen engine starts with"};
} catch (const Error& error) {
  return {"manifest", Status::fault, error.what()};
}

Check check_compiler(Engine& engine, const char* name, const Target& target, Status if_missing) {
  CompilerInfo compiler;
  try {
    compiler = engine.compiler(target.platform());
  } catch (const Error& error) {
    return {name, if_missing, error.what()};
  }
  try {
    const Kernel kernel = ops::Rope(engine).kernel(bf16, RopeTrial::head_dim);
    return {
        name, Status::ok,
        format("{} compiled RoPE for {} in {}; it is {}", compiler.description, target.name(),
               duration_text(kernel.compile(target).binary->record.compile_time), compiler.file.native())};
  } catch (const Error& error) {
    return {name, Status::fault, format("{} failed a test compile: {}", compiler.description, error.what())};
  }
}

/// Which GPUs have matrix units is the prelude's knowledge, and it tells with an `#error`.
bool lacks_matrix_units(const Error& error) {
  return error.code() == Errc::compile_failed &&
         std::string_view(error.what()).find("needs the matrix instructions") != std::string_view::npos;
}

Check check_operation(Engine& engine, const DeviceInfo& device, const Operation& operation) {
  Check check{operation.name, Status::ok, "matches float64"};
  try {
    Exercise exercise(engine, device, Exercise::Purpose::check);
    operation.run(exercise);
  } catch (const Error& error) {
    if (lacks_matrix_units(error)) {
      return {operation.name, Status::unsupported,
              format("it needs matrix instructions that {} lacks", device.target.name())};
    }
    check.detail = error.what();
    check.status = error.code() == Errc::unavailable ? Status::warning : Status::fault;
    if (error.code() != Errc::device) return check;
  }
  if (!operation.worth_timing || device.target.platform() == Platform::host) return check;
  try {
    Exercise exercise(engine, device, Exercise::Purpose::time);
    operation.run(exercise);
    check.bytes_per_second = exercise.bytes_per_second;
  } catch (const Error& error) {  // another program may well hold the memory
    check.status = std::max(check.status, Status::warning);
    check.detail += format("; it was not timed: {}", error.what());
  }
  return check;
}

Check check_device(Session& session, Engine& engine, const DeviceInfo& device) {
  Check check{format("device {}", device.index), Status::ok,
              format("{} ({}{}{}), with warps of {} lanes", device.name, device.target.name(),
                     device.features.empty() ? "" : ":", device.features, device.warp_size)};
  auto operations = reference::layer_operations();
  std::ranges::copy(reference::loss_operations(), std::back_inserter(operations));
  std::ranges::copy(reference::serving_operations(), std::back_inserter(operations));
  for (const auto& operation : operations) {
    session.progress(check.operations.size(), operations.size(), operation.name);
    check.operations.push_back(check_operation(engine, device, operation));
    check.status = std::max(check.status, check.operations.back().status);
  }
  session.progress(operations.size(), operations.size(), "");
  return check;
}

std::vector<Check> run_checks(Session& session, const Options& options) {
  const Cache cache(options);
  std::vector<Check> checks{check_cache(cache, options.cache_shared == true)};
  const bool has_bundle = checks[0].status != Status::fault && cache.stats().bundled.entries > 0;
  if (options.remote != "") checks.push_back(check_server(options));
  if (options.frozen_manifest != "") checks.push_back(check_frozen_start(options));

  Engine engine(session.throwaway_options());
  std::vector<DeviceInfo> devices;
  Check driver{"driver", Status::ok, {}};
  try {
    std::ignore = engine.device();
    devices = engine.devices();
    driver.detail =
        options.emulate != 0 ? "none is used, since ONCEJIT_EMULATE is set" : counted(devices.size(), "GPU");
  } catch (const Error& error) {
    driver = {"driver", error.code() == Errc::unavailable ? Status::absent : Status::fault, error.what()};
  }

  const auto add_compiler = [&](const char* name, Target target, bool named) {
    const bool needed = !devices.empty() && devices[0].target.platform() == target.platform();
    if (needed) target = devices[0].target;
    checks.push_back(check_compiler(engine, name, target,
                                    named || (needed && !has_bundle) ? Status::fault : Status::absent));
  };
  add_compiler("nvrtc", Target("sm_90"), options.nvrtc != "");
  add_compiler("hiprtc", Target("gfx90a"), options.hiprtc != "");
  add_compiler("emulator", Target("emu32"), false);
  checks.push_back(driver);
  for (const auto& device : devices) checks.push_back(check_device(session, engine, device));
  return checks;
}

Json check_json(const Check& check) {
  Json object = Json::object({{"name", check.name},
                              {"status", status_names.at(static_cast<std::size_t>(check.status))},
                              {"detail", check.detail}});
  if (check.bytes_per_second) object.set("bytes_per_second", *check.bytes_per_second);
  if (!check.operations.empty()) object.set("operations", Json::array(check.operations, check_json));
  return object;
}

void add_rows(Table& table, const Check& check, const std::string& indent) {
  const auto index = static_cast<std::size_t>(check.status);
  std::string detail = check.detail;
  std::ranges::replace(detail, '\n', ' ');
  if (check.bytes_per_second)
    detail += format("; {:.0f} GB/s", static_cast<double>(*check.bytes_per_second) / 1e9);
  table.add({Cell(status_names.at(index), status_styles.at(index)), indent + check.name, detail});
  for (const auto& operation : check.operations) add_rows(table, operation, "  ");
}

}  // namespace

void doctor(Session& session, const NoArguments& /*arguments*/) {
  const Options options = session.options().resolved();
  const Settings in_force = options_in_force(options);
  const auto checks = run_checks(session, options);
  std::vector<std::string> faults;
  for (const auto& check : checks) {
    if (check.status == Status::fault) faults.push_back(check.name);
  }

  if (session.json) {
    session.out.json(Json::object({{"ok", faults.empty()},
                                   {"options", settings_json(in_force)},
                                   {"checks", Json::array(checks, check_json)}}));
  } else {
    Table variables = Table::facts();
    for (const auto& [name, value] : in_force)
      variables.add({name, value.empty() ? Cell("not set", Style::dim) : value});
    variables.print(session.out);
    session.out.line();
    Table table({{}, {}, {"", Column::Kind::wrapped}});
    for (const auto& check : checks) add_rows(table, check, "");
    table.print(session.out);
  }
  session.out.flush();
  if (!faults.empty()) session.fail(format("{}: {}", counted(faults.size(), "fault"), joined(faults, ", ")));
}

}  // namespace oncejit::cli
