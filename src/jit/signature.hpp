// Records a kernel's parameter types at compile time. The device side is
// kernel_sources/oncejit/signature.cuh.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <oncejit/argument.hpp>

#include "jit/compilers/compiler.hpp"

namespace oncejit::jit {

inline constexpr std::size_t most_kernel_parameters = 256;

/// What `record_signatures` adds to every compile. It goes into the key.
std::string_view signature_header();

/// Makes the job put a record for each kernel into its binary. A kernel that does not exist, or does not take
/// its template arguments, is reported at its line in `lines`.
void record_signatures(CompileJob& job, const std::vector<int>& lines);

/// A failed compile's log, with the cause of errors in what `record_signatures` added. `label` names the
/// template's file.
std::string explained_log(std::string_view log, std::string_view label);

/// The parameters of the job's kernel number `kernel`.
std::vector<ValueType> read_signature(std::string_view code, std::size_t kernel);

}  // namespace oncejit::jit
