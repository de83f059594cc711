#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/observe.hpp>

namespace oncejit {

/// How an `Engine` works. A field left unset takes the environment variable beside it, then the default.
struct ONCEJIT_API Options {
  /// `ONCEJIT_CACHE_DIR`; `oncejit` in the XDG cache folder. An empty path turns the disk cache off.
  std::optional<std::filesystem::path> cache_dir;
  /// `ONCEJIT_CACHE_MAX_SIZE`, such as `500M`; 4 GiB. In bytes.
  std::optional<std::uint64_t> cache_max_size;
  /// `ONCEJIT_CACHE_SHARED`; no. Entries are code, so this trusts everyone who can write the folder.
  std::optional<bool> cache_shared;
  /// `ONCEJIT_READ_ONLY_CACHES`, with colons between them; none. Cache folders that are searched after
  /// `cache_dir`, in this order, and never written.
  std::optional<std::vector<std::filesystem::path>> read_only_caches;

  /// `ONCEJIT_REMOTE`; none. `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS. It
  /// may hold a password, so print `remote_name` instead.
  std::optional<std::string> remote;
  /// `ONCEJIT_REMOTE_SECRET`. It signs remote entries, and a remote does not start without it.
  std::optional<std::string> remote_secret;
  /// `ONCEJIT_REMOTE_READ_ONLY`; no. Nothing is written to the server, and no lease is taken or waited for.
  std::optional<bool> remote_read_only;
  /// `ONCEJIT_REMOTE_EXPIRY`, such as `12h`; 30 days. The server drops what no writer has used for this long.
  /// 0 is never.
  std::optional<std::chrono::milliseconds> remote_expiry;
  /// `ONCEJIT_REMOTE_TIMEOUT`, such as `500ms`; 2 s. For one command, connecting included.
  std::optional<std::chrono::milliseconds> remote_timeout;
  /// `ONCEJIT_REMOTE_CA`; the system's. A PEM file of the authorities that may vouch for a TLS server.
  std::optional<std::filesystem::path> remote_ca;
  /// `ONCEJIT_REMOTE_CERTIFICATE`; none. A PEM file with this client's certificate and key.
  std::optional<std::filesystem::path> remote_certificate;

  /// `ONCEJIT_TUNED`; yes. Whether `specialize` takes the winners of earlier tuning.
  std::optional<bool> tuned;
  /// `ONCEJIT_EMULATE`; 0. With 32 or 64, kernels run on the CPU with that warp width.
  std::optional<int> emulate;
  /// `ONCEJIT_FROZEN`; no. A request that would compile is an error.
  std::optional<bool> frozen;
  /// `ONCEJIT_FROZEN`, where that is a path with a slash or `.json`; none. The engine starts by freezing with
  /// this manifest.
  std::optional<std::filesystem::path> frozen_manifest;
  /// `ONCEJIT_RECORD`; none. A manifest to which each specialization is added when it is first used.
  std::optional<std::filesystem::path> record;
  /// `ONCEJIT_STRICT`; no. A compile storm is an error instead of a warning.
  std::optional<bool> strict;
  /// `ONCEJIT_LOG`; `warn`. Each compile is logged at `info`.
  std::optional<LogLevel> log_level;
  /// `ONCEJIT_NVRTC` and `ONCEJIT_HIPRTC`: the compiler's library file. Empty means the usual places.
  std::optional<std::filesystem::path> nvrtc;
  std::optional<std::filesystem::path> hiprtc;

  /// How long to wait for another process's compile before taking it over.
  std::chrono::milliseconds lock_timeout{30'000};
  /// How long a remote server is left alone after it has failed.
  std::chrono::milliseconds remote_pause{30'000};
  /// Takes the log lines instead of standard error.
  std::function<void(LogLevel, std::string_view)> log_sink;
  /// Called on the thread where the event happened. It must not wait for the kernel that the event is about.
  std::function<void(const Event&)> on_event;
  /// Given the slow part of a launch or of `prepare`: getting and loading a binary, or running on the
  /// emulator. It must call `work` once, on the same thread, and let its exception through. An interpreter
  /// lets go of its lock here. It is kept, and used, after the engine's end.
  std::function<void(const std::function<void()>& work)> run_blocking;

  /// These options with every optional field set. A malformed variable is an error that names it.
  [[nodiscard]] Options resolved() const;
};

/// `500M`, `1.5 GiB`, `2GB`, `4096`: K, M, G, T and KiB, MiB, ... count in 1024s, and KB, MB, ... in 1000s.
ONCEJIT_API std::uint64_t parse_size(std::string_view text);
/// `500ms`, `1.5s`, `10 min`, `1h30m`, `30d`, `2w` or `0`.
ONCEJIT_API std::chrono::milliseconds parse_duration(std::string_view text);

/// `redis://cache.internal:6379/0`: a value of `Options::remote` without its user and password.
ONCEJIT_API std::string remote_name(std::string_view remote);
/// Connects, signs in and reads, as an engine with these options would. The error says why that fails.
ONCEJIT_API void check_remote(const Options& options = {});

}  // namespace oncejit
