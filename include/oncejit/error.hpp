#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#define ONCEJIT_API __attribute__((visibility("default")))

namespace oncejit {

enum class Errc : std::uint8_t {
  invalid_argument,  // a value, tensor, option or launch argument is wrong
  invalid_template,  // a template's declarations or includes are wrong
  compile_failed,    // the compiler refused the code; the message holds its diagnostics
  unavailable,       // no such compiler, driver or device on this machine
  device,            // the driver reported a failure
  frozen,            // the request needs a compile, and the engine is frozen
  storm,             // strict mode met a run of near-identical templates, or a test too many compiles
  io,                // a file could not be read or written
  damaged,           // stored bytes are not what oncejit wrote
};

/// The one way oncejit reports a failure. The message names the thing, the cause and the fix.
class ONCEJIT_API Error : public std::runtime_error {
 public:
  Error(Errc code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] Errc code() const noexcept { return code_; }

 private:
  Errc code_;
};

}  // namespace oncejit
