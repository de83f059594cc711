// The parts of hip/hiprtc.h that oncejit calls, as ROCm 6 has them. They are declared here so that building
// needs no ROCm, and every build can use one that is installed later.
#pragma once

#include <cstddef>

#include "base/library.hpp"

namespace oncejit::jit {

struct HiprtcApi {
  enum class Result : unsigned { success = 0, compilation_error = 6 };
  using Program = struct OpaqueProgram*;

  base::Library library;
  ONCEJIT_IMPORT_AS(const char*, hiprtcGetErrorString, Result);
  ONCEJIT_IMPORT_AS(Result, hiprtcCreateProgram, Program*, const char* text, const char* name, int headers,
                    const char** header_texts, const char** header_names);
  ONCEJIT_IMPORT_AS(Result, hiprtcDestroyProgram, Program*);
  ONCEJIT_IMPORT_AS(Result, hiprtcAddNameExpression, Program, const char* expression);
  ONCEJIT_IMPORT_AS(Result, hiprtcCompileProgram, Program, int count, const char** options);
  ONCEJIT_IMPORT_AS(Result, hiprtcGetLoweredName, Program, const char* expression, const char** symbol);
  ONCEJIT_IMPORT_AS(Result, hiprtcGetProgramLogSize, Program, std::size_t*);
  ONCEJIT_IMPORT_AS(Result, hiprtcGetProgramLog, Program, char*);
  ONCEJIT_IMPORT_AS(Result, hiprtcGetCodeSize, Program, std::size_t*);
  ONCEJIT_IMPORT_AS(Result, hiprtcGetCode, Program, char*);
};

}  // namespace oncejit::jit
