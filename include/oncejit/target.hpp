#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <oncejit/error.hpp>

namespace oncejit {

/// Who runs the code. `host` is the emulator, whose memory is the process's own.
enum class Platform : std::uint8_t { cuda, hip, host };

/// An architecture to compile for: `sm_90`, `gfx942`, or the emulator's `emu32` and `emu64`.
class ONCEJIT_API Target {
 public:
  /// Features, as in `gfx942:sramecc+:xnack-`, are dropped: code built without them runs with any setting.
  /// A name of no known family is refused here, one that the installed compiler lacks when compiling.
  explicit Target(std::string_view name);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Platform platform() const { return platform_; }
  bool operator==(const Target&) const = default;

 private:
  std::string name_;
  Platform platform_;
};

}  // namespace oncejit
