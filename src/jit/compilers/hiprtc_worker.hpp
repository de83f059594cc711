// HIPRTC compiles one program at a time in a process, so a compile that would have to wait goes to a process
// of its own. That is a new program and not a fork, which the host's other threads would make unsafe.
#pragma once

#include "jit/compilers/compiler.hpp"

namespace oncejit::jit {

/// Throws what `Compiler::compile` does where the job is at fault, and `Errc::io` where the worker is: it is
/// missing, it died, or its HIPRTC has another identity.
Compiled compile_in_worker(const Toolchain& toolchain, const CompileJob& job);

/// The whole of the worker, `oncejit-hiprtc`: it reads a job on its standard input and answers on its output.
[[noreturn]] void serve_one_compile();

}  // namespace oncejit::jit
