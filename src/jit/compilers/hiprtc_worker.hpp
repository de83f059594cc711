// HIPRTC compiles one program at a time in a process, and ends the process on some code, such as a built-in
// that the target lacks. So each compile runs in a process of its own. That is a new program and not a fork,
// which the host's other threads would make unsafe.
#pragma once

#include "jit/compilers/compiler.hpp"

namespace oncejit::jit {

/// Throws what `Compiler::compile` does where the job is at fault, which a crash counts as. Throws `Errc::io`
/// where the worker is: it does not start, or its HIPRTC does not load or has another identity. One that is
/// killed is replaced once, and after that it is `Errc::unavailable`.
Compiled compile_in_worker(const Toolchain& toolchain, const CompileJob& job);

/// The whole of the worker, `oncejit-hiprtc`: it reads a job on its standard input and answers on its output.
[[noreturn]] void serve_one_compile();

/// As `find_hiprtc`, but it compiles in this process, as the worker does.
std::unique_ptr<Compiler> find_hiprtc_in_process(const std::filesystem::path& file);

}  // namespace oncejit::jit
