// Deployment: the list of specializations that a program needs, and getting their binaries beforehand.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/kernel.hpp>

namespace oncejit {

/// Templates, their specializations and the targets to compile them for. Paths are absolute here, and
/// relative to the manifest in its file.
struct ONCEJIT_API Manifest {
  struct Entry {
    enum class Kind : std::uint8_t { builtin, file, source };

    Kind kind = Kind::builtin;
    std::string name;            // of a built-in, or of a template held in `source`
    std::filesystem::path file;  // for `Kind::file`
    std::string source;          // for `Kind::source`
    TemplateOptions options;
    /// Each is given to `Template::specializations`, so an empty one stands for the whole domain.
    std::vector<Settings> specializations;

    bool operator==(const Entry&) const = default;
  };

  std::vector<Target> targets;
  std::vector<Entry> templates;

  /// Throws `Errc::io`, or `Errc::invalid_argument` with file, line and fix. No template is read yet.
  static Manifest read(const std::filesystem::path& file);
  /// The same for the text that `file` would hold.
  static Manifest parse(std::string_view text, const std::filesystem::path& file);

  /// The text of a new manifest at `file`.
  [[nodiscard]] std::string text(const std::filesystem::path& file) const;
  /// Makes the file, or adds the lines that it lacks and keeps all else, comments too. Any number of
  /// processes may do so together. A file that is no manifest is an error and stays as it is.
  void add_to(const std::filesystem::path& file) const;

  bool operator==(const Manifest&) const = default;
};

/// One specialization for one target, or a part of a manifest that names none that exists.
struct ONCEJIT_API WarmItem {
  std::string name;  // the template's
  Settings settings;
  std::vector<std::string> options;  // the compiler's
  std::string target;                // empty where the template, or these settings, were refused
  std::optional<Error> failure;

  // Where there is no failure:
  Outcome outcome = Outcome::memory;
  Key key;
  Explanation why;  // of the compile that made the binary, now or earlier
  std::chrono::nanoseconds duration{};

  /// `rope<T=bf16 head_dim=128> -DFAST=1 for sm_90`
  [[nodiscard]] std::string label() const;
};

struct ONCEJIT_API WarmReport {
  std::vector<WarmItem> items;  // in the order asked, each once
  /// Binaries that this process holds and the cache folder does not: it is off, unwritable or too small.
  std::size_t not_stored = 0;

  [[nodiscard]] std::size_t count(Outcome outcome) const;
  [[nodiscard]] std::size_t failures() const;
};

struct WarmOptions {
  /// By default the manifest's, else those of the engine's devices.
  std::vector<Target> targets;
  /// Compiles at a time; 0 is one for each core. In the background that is also the most.
  unsigned jobs = 0;
  /// Called after each item, from any thread but never from two at once. If it throws, no further item is
  /// started, and `warm` or `Warming::wait` throws the same.
  std::function<void(const WarmItem& item, std::size_t done, std::size_t total)> progress;
};

namespace jit {
struct WarmingState;
}

/// A warm-up in the background. It goes on if this handle is dropped. Destroying the engine, or ending the
/// process, cancels it.
class ONCEJIT_API Warming {
 public:
  explicit Warming(std::shared_ptr<jit::WarmingState> state) : state_(std::move(state)) {}

  /// Whether `wait` would return, or throw, at once.
  [[nodiscard]] bool done() const;
  /// In a child that was forked before the end, this throws: the work goes on only in the parent.
  WarmReport wait() const;
  /// Starts no further item. Those that are left out fail with `Errc::unavailable`.
  void cancel() const;

 private:
  std::shared_ptr<jit::WarmingState> state_;
};

}  // namespace oncejit
