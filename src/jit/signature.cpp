#include "jit/signature.hpp"

#include <cstring>

#include "base/text.hpp"
#include "jit/compilers/elf.hpp"
#include "jit/source/embedded.hpp"
#include "jit/source/scanner.hpp"

namespace oncejit::jit {
namespace {

/// What diagnostics call the first line after the template's own.
constexpr std::string_view end_of_template = "oncejit-end-of-template";

std::string record_name(std::size_t kernel) { return base::format("oncejit_signature_{}", kernel); }

ValueType decode_parameter(std::uint64_t code) {
  const auto dtype = static_cast<std::uint8_t>(code);
  return {.pointer = (code & 256U) != 0,
          .read_only = (code & 512U) != 0,
          .dtype = dtype < detail::dtypes.size() ? std::optional(static_cast<DType>(dtype)) : std::nullopt,
          .size = static_cast<std::uint32_t>(code >> 32U)};
}

}  // namespace

std::string_view signature_header() { return find_embedded("oncejit/signature.cuh")->text; }

void record_signatures(CompileJob& job, const std::vector<int>& lines) {
  job.headers.push_back({"oncejit-signature.cuh", std::string(signature_header())});
  // The second line compiles only where the template has closed all that it opened.
  job.main.text += base::format(
      "#line 1 \"{}\"\nnamespace oncejit_end {{}} using namespace ::oncejit_end;\n#line 1 \"{}\"\n#include "
      "\"{}\"\n",
      end_of_template, job.main.name, job.headers.back().name);
  for (std::size_t i = 0; i < job.kernels.size(); ++i) {
    // NVRTC ignores the template arguments of a function that is no template, unless a namespace names it.
    const std::string_view kernel = job.kernels[i];
    const auto name = kernel.substr(0, kernel.find('<'));
    job.main.text += base::format(
        "#line {0}\nnamespace oncejit_{1} {{ using ::{2}; }} ONCEJIT_RECORD({3}, oncejit_{1}::{4}{5})\n",
        lines[i], i, name, record_name(i), unqualified(name), kernel.substr(name.size()));
  }
}

std::string explained_log(std::string_view log, std::string_view label) {
  if (const auto end = log.find(end_of_template); end != std::string_view::npos) {
    return base::format("{}{}: the file ends inside a declaration; look for a missing '}}' or ';'",
                        log.substr(0, log.rfind('\n', end) + 1), label);
  }
  return base::format(
      "{}{}", base::trim(log),
      log.find("ONCEJIT_RECORD") == std::string_view::npos
          ? ""
          : "\nA declared kernel must be a __global__ function whose template parameters are the "
            "declared ones, in their order, and can hold their values. A declaration defines no macro.");
}

std::vector<ValueType> read_signature(std::string_view code, std::size_t kernel) {
  constexpr std::size_t step = sizeof(std::uint64_t);
  const auto record = symbol_bytes(code, record_name(kernel));
  if (!record || record->empty())
    throw Error(Errc::compile_failed, "the compiler left out the parameters' types");
  if (record->size() / step - 1 > most_kernel_parameters) {
    base::fail(Errc::compile_failed, "a kernel takes at most {} parameters; put some in a struct",
               most_kernel_parameters);
  }
  std::vector<ValueType> parameters;
  for (std::size_t offset = step; offset + step <= record->size(); offset += step) {
    std::uint64_t parameter = 0;
    std::memcpy(&parameter, &(*record)[offset], step);
    parameters.push_back(decode_parameter(parameter));
  }
  return parameters;
}

}  // namespace oncejit::jit
