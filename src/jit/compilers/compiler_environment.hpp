#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace oncejit::jit {

/// The variables that change a compiler's code, as they are now. The compiler cannot be told to ignore them,
/// so they are part of its identity.
class CompilerEnvironment {
 public:
  explicit CompilerEnvironment(std::vector<const char*> names);

  /// ` NAME='value'` for each that is set.
  [[nodiscard]] const std::string& text() const { return text_; }

  /// Throws `Errc::unavailable` if they have changed since.
  void check_unchanged(std::string_view compiler) const;

 private:
  std::vector<const char*> names_;
  std::string text_;
};

}  // namespace oncejit::jit
