// The order of a kernel's template parameters. Two integers declared in another order would compile, and give
// wrong results.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "jit/source/declarations.hpp"
#include "jit/source/scanner.hpp"

namespace oncejit::jit {

/// `template <class T, int width> __global__ void fill(`
struct KernelHead {
  std::string name;
  std::vector<std::string> parameters;
  int line = 0;
};

/// Macros are not expanded, so an attribute such as `__launch_bounds__` is listed as a kernel too.
std::vector<KernelHead> kernel_heads(std::span<const Word> words);

/// Throws `Errc::invalid_template` where a declared kernel has a declared name, in any case style, in another
/// place. `label` names the file that holds `heads`.
void check_parameter_order(const Declarations& declarations, std::span<const KernelHead> heads,
                           std::string_view label);

}  // namespace oncejit::jit
