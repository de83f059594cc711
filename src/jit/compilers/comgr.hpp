#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/binary.hpp>

namespace oncejit::jit {

struct ComgrApi;

/// AMD's code object manager: HIPRTC compiles with it, and it reads what was compiled. It shares LLVM's
/// global state with compiles, so the caller runs one of either at a time.
class Comgr {
 public:
  /// Loads the library. Throws `Errc::unavailable`.
  explicit Comgr(const std::filesystem::path& file);
  ~Comgr();
  Comgr(const Comgr&) = delete;
  Comgr& operator=(const Comgr&) = delete;

  /// The processors that it can compile for, such as `gfx942`.
  [[nodiscard]] std::vector<std::string> architectures() const;

  /// The `symbol` and `resources` of each kernel in a code object.
  [[nodiscard]] std::vector<EntryPoint> kernels(std::string_view code) const;

  /// Each function of a code object as a line `SYMBOL:` and then one instruction a line.
  [[nodiscard]] std::string disassemble(std::string_view code, std::string_view architecture) const;

 private:
  std::unique_ptr<const ComgrApi> api_;
};

}  // namespace oncejit::jit
