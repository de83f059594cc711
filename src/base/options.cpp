#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <oncejit/options.hpp>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace oncejit {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t default_cache_size = std::uint64_t{4} << 30U;

template <class T>
T choose(std::string_view text, std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string word = base::lower_case(base::trim(text));
  std::vector<std::string_view> names;
  for (const auto& [name, value] : choices) {
    if (name == word) return value;
    names.push_back(name);
  }
  base::fail(Errc::invalid_argument, "'{}' is not one of {}", text, base::join(names, ", "));
}

bool parse_switch(std::string_view text) {
  return choose<bool>(text, {{"1", true},
                             {"true", true},
                             {"yes", true},
                             {"on", true},
                             {"0", false},
                             {"false", false},
                             {"no", false},
                             {"off", false}});
}

int parse_warp_width(std::string_view text) { return choose<int>(text, {{"32", 32}, {"64", 64}, {"0", 0}}); }

LogLevel parse_log_level(std::string_view text) {
  return choose<LogLevel>(text, {{"debug", LogLevel::debug},
                                 {"info", LogLevel::info},
                                 {"warn", LogLevel::warn},
                                 {"warning", LogLevel::warn},
                                 {"error", LogLevel::error},
                                 {"off", LogLevel::off}});
}

/// Container files and service units pass `~` on as it is, and a value from a mounted file ends in a newline.
fs::path parse_path(std::string_view text) {
  text = base::trim(text);
  const auto home = base::environment("HOME");
  return home && text.starts_with("~/") ? fs::path(*home) / text.substr(2) : fs::path(text);
}

std::vector<fs::path> parse_paths(std::string_view text) {
  std::vector<fs::path> paths;
  for (const auto part : base::split(text, ":")) paths.push_back(parse_path(part));
  std::erase(paths, fs::path());
  return paths;
}

/// A mounted secret usually ends in a newline, which some ways to pass it on keep and others drop.
std::string parse_text(std::string_view text) { return std::string(base::trim(text)); }

/// Empty for a plain word, so that a misspelt switch is reported as one.
fs::path parse_manifest_path(std::string_view text) {
  const bool is_path = text.find('/') != std::string_view::npos || base::trim(text).ends_with(".json");
  return is_path ? parse_path(text) : fs::path();
}

bool parse_frozen(std::string_view text) { return !parse_manifest_path(text).empty() || parse_switch(text); }

/// Takes a decimal number, and the blanks after it, off the front of `text`. Negative where there is none.
double take_number(std::string_view& text) {
  double number = -1;
  const char* const last = text.data() + text.size();
  text = base::trim({std::from_chars(text.data(), last, number, std::chars_format::fixed).ptr, last});
  return number;
}

/// Empty where there is no home folder. The XDG specification has a relative path ignored.
fs::path default_cache_dir() {
  const fs::path xdg = base::environment("XDG_CACHE_HOME").value_or("");
  if (xdg.is_absolute()) return xdg / "oncejit";
  const auto home = base::environment("HOME");
  return home ? fs::path(*home) / ".cache/oncejit" : fs::path();
}

template <class T, class Parse>
void settle(std::optional<T>& field, const char* variable, const Parse& parse,
            const std::type_identity_t<T>& fallback) {
  if (field) return;
  const auto text = base::environment(variable);
  try {
    field = text ? parse(*text) : fallback;
  } catch (const Error& error) {
    base::fail(error.code(), "{}: {}", variable, error.what());
  }
}

}  // namespace

Options Options::resolved() const {
  Options options = *this;
  settle(options.cache_dir, "ONCEJIT_CACHE_DIR", parse_path, default_cache_dir());
  settle(options.cache_max_size, "ONCEJIT_CACHE_MAX_SIZE", parse_size, default_cache_size);
  settle(options.cache_shared, "ONCEJIT_CACHE_SHARED", parse_switch, false);
  settle(options.read_only_caches, "ONCEJIT_READ_ONLY_CACHES", parse_paths, {});
  settle(options.remote, "ONCEJIT_REMOTE", parse_text, {});
  settle(options.remote_secret, "ONCEJIT_REMOTE_SECRET", parse_text, {});
  settle(options.remote_read_only, "ONCEJIT_REMOTE_READ_ONLY", parse_switch, false);
  settle(options.remote_expiry, "ONCEJIT_REMOTE_EXPIRY", parse_duration, std::chrono::days(30));
  settle(options.remote_timeout, "ONCEJIT_REMOTE_TIMEOUT", parse_duration, std::chrono::seconds(2));
  settle(options.remote_ca, "ONCEJIT_REMOTE_CA", parse_path, {});
  settle(options.remote_certificate, "ONCEJIT_REMOTE_CERTIFICATE", parse_path, {});
  settle(options.tuned, "ONCEJIT_TUNED", parse_switch, true);
  settle(options.emulate, "ONCEJIT_EMULATE", parse_warp_width, 0);
  if (frozen == false) options.frozen_manifest = "";
  settle(options.frozen_manifest, "ONCEJIT_FROZEN", parse_manifest_path, {});
  if (options.frozen_manifest != "") options.frozen = true;
  settle(options.frozen, "ONCEJIT_FROZEN", parse_frozen, false);
  settle(options.record, "ONCEJIT_RECORD", parse_path, {});
  settle(options.strict, "ONCEJIT_STRICT", parse_switch, false);
  // A host's own logger has its own filter.
  settle(options.log_level, "ONCEJIT_LOG", parse_log_level, log_sink ? LogLevel::info : LogLevel::warn);
  settle(options.nvrtc, "ONCEJIT_NVRTC", parse_path, {});
  settle(options.hiprtc, "ONCEJIT_HIPRTC", parse_path, {});

  if (options.emulate != 0 && options.emulate != 32 && options.emulate != 64) {
    base::fail(Errc::invalid_argument, "emulate is {}, but the emulator's warps have 32 or 64 lanes",
               *options.emulate);
  }
  // The program may change its working folder later.
  const auto anchor = [](fs::path& path) {
    std::error_code no_working_folder;
    if (!path.empty()) path = fs::absolute(path, no_working_folder);
  };
  for (auto* path : {&options.cache_dir, &options.record, &options.remote_ca, &options.remote_certificate})
    anchor(**path);
  std::ranges::for_each(*options.read_only_caches, anchor);
  return options;
}

std::uint64_t parse_size(std::string_view text) {
  const std::string lower = base::lower_case(base::trim(text));
  std::string_view unit = lower;
  double size = take_number(unit);

  const auto power = unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
  if (power != std::string_view::npos) {
    unit.remove_prefix(1);
    for (std::size_t i = 0; i <= power; ++i) size *= unit == "b" ? 1000 : 1024;
    if (unit.starts_with('i')) unit.remove_prefix(1);
  }
  if ((unit.empty() || unit == "b") && size >= 0 && size < 0x1p63) return static_cast<std::uint64_t>(size);
  base::fail(Errc::invalid_argument, "'{}' is not a size; write it as in 500M or 1.5GiB", text);
}

// Units keep their case, since `1M` may well mean a month.
std::chrono::milliseconds parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 8> units{{{"ms", 1},
                                                                      {"sec", 1e3},
                                                                      {"s", 1e3},
                                                                      {"min", 6e4},
                                                                      {"m", 6e4},
                                                                      {"h", 36e5},
                                                                      {"d", 864e5},
                                                                      {"w", 6048e5}}};
  std::string_view rest = base::trim(text);
  if (rest == "0") return {};
  for (double total = 0;;) {
    const double count = take_number(rest);
    const auto* const unit =
        std::ranges::find_if(units, [&](const auto& each) { return rest.starts_with(each.first); });
    if (count < 0 || unit == units.end()) break;
    total += count * unit->second;
    rest = base::trim(rest.substr(unit->first.size()));
    if (rest.empty() && total < 0x1p61) return std::chrono::milliseconds(std::llround(total));
  }
  base::fail(Errc::invalid_argument,
             "'{}' is not a length of time; write it as in 500ms, 1.5s, 1h30m, 30d or 2w", text);
}

}  // namespace oncejit
