#include "jit/signature.hpp"

#include <cstring>

#include "base/text.hpp"
#include "jit/compilers/elf.hpp"
#include "jit/source/embedded.hpp"

namespace oncejit::jit {
namespace {

std::string record_name(std::size_t kernel) { return base::format("oncejit_signature_{}", kernel); }

ValueType decode_parameter(std::uint64_t code) {
  const auto dtype = static_cast<std::uint8_t>(code);
  return {
      .pointer = (code & 256U) != 0,
      .read_only = (code & 512U) != 0,
      .dtype = dtype < detail::dtype_names.size() ? std::optional(static_cast<DType>(dtype)) : std::nullopt,
      .size = static_cast<std::uint32_t>(code >> 32U)};
}

}  // namespace

std::string_view signature_header() { return find_embedded("oncejit/signature.cuh")->text; }

void record_signatures(CompileJob& job, const std::vector<int>& lines) {
  job.headers.push_back({"oncejit-signature.cuh", std::string(signature_header())});
  job.main.text += base::format("#include \"{}\"\n", job.headers.back().name);
  for (std::size_t i = 0; i < job.kernels.size(); ++i) {
    job.main.text +=
        base::format("#line {}\nONCEJIT_RECORD({}, {})\n", lines[i], record_name(i), job.kernels[i]);
  }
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
