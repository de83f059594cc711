#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/library.hpp"
#include "emulator/machine.hpp"

namespace oncejit::jit::emulator {

using oncejit_emulator::Machine;
using Entry = void (*)(void** parameters);

/// A handle to a shared object of the host's compiler, which stays loaded until the process ends.
class Module {
 public:
  explicit Module(std::string_view code);

  [[nodiscard]] Entry entry(const std::string& symbol) const;
  [[nodiscard]] Machine& machine() const { return *machine_; }
  /// The `__shared__` variables of all its entry points, as the calling thread has them.
  [[nodiscard]] std::span<std::byte> static_shared() const;

 private:
  base::Library library_;
  Machine* machine_;
  std::size_t anchor_offset_ = 0;
  std::size_t static_shared_bytes_ = 0;
};

}  // namespace oncejit::jit::emulator
