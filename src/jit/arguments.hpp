#pragma once

#include <array>
#include <cstdint>
#include <span>

#include <oncejit/binary.hpp>

#include "jit/signature.hpp"

namespace oncejit::jit {

/// A launch's arguments in the types of the kernel's parameters, as a driver wants them.
class PackedArguments {
 public:
  /// Throws `Errc::invalid_argument` for an argument that would not mean to the kernel what it means here.
  PackedArguments(const EntryPoint& entry, std::span<const Argument> arguments);
  PackedArguments(const PackedArguments&) = delete;
  PackedArguments& operator=(const PackedArguments&) = delete;
  ~PackedArguments() = default;

  void** pointers() { return pointers_.data(); }

 private:
  // Left unset beyond the kernel's parameters: clearing them would cost more than the rest of a launch.
  std::array<std::uint64_t, most_kernel_parameters> values_;
  std::array<void*, most_kernel_parameters> pointers_;
};

}  // namespace oncejit::jit
