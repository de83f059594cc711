#pragma once

#include <string>
#include <string_view>

namespace oncejit::jit::emulator {

/// Respells the declarations of shared memory that no macro can turn into C++, and keeps line numbers:
/// `extern __shared__ T name[];` becomes a reference to the launch's dynamic shared memory, and in
/// `__shared__ alignas(16) T name[8];` the alignment moves to the front.
std::string respell_shared_declarations(std::string_view source);

}  // namespace oncejit::jit::emulator
