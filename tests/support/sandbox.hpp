#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/oncejit.hpp>

#include "base/files.hpp"

namespace oncejit::test {

/// The value of `Options::emulate` that means the real GPU.
inline constexpr int gpu = 0;

bool has_gpu();

/// Where kernels can run here: the emulator at both widths, and the GPU if there is one. Use it as
/// `GENERATE(from_range(backends()))`. `ONCEJIT_TEST_GPU_ONLY=1` leaves out the emulator.
std::vector<int> backends();

/// These skip the test, and say why, where the machine lacks the thing. With `ONCEJIT_REQUIRE_COMPILERS=1`, a
/// missing compiler fails it instead.
void require_gpu();
void require_compiler(Platform platform);

/// The folder of the test program, which holds the command and the helper programs too.
std::filesystem::path build_dir();

/// A private folder with a cache in it, and engines that use that cache and no environment variable.
class Sandbox {
 public:
  [[nodiscard]] const std::filesystem::path& path() const { return dir_.path(); }
  [[nodiscard]] std::filesystem::path cache_dir() const { return path() / "cache"; }

  /// Writes a file, and the folders above it.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view text) const;

  /// Events and log lines of an engine made from these are kept in the sandbox.
  [[nodiscard]] Options options(int backend = 32) const;

  [[nodiscard]] std::vector<Event> events(Event::Kind kind) const;
  [[nodiscard]] std::vector<std::string> log_lines(LogLevel least = LogLevel::warn) const;

 private:
  struct Journal {
    std::mutex mutex;  // guards the two below
    std::vector<Event> events;
    std::vector<std::pair<LogLevel, std::string>> lines;
  };

  base::TemporaryDir dir_;
  std::shared_ptr<Journal> journal_ = std::make_shared<Journal>();
};

/// `scale(out, in, factor, count)` over `T` (f16 bf16 f32) and a tunable `block_size` (128 64).
extern const std::string_view scale_source;

}  // namespace oncejit::test
