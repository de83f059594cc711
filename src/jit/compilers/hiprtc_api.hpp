// The parts of hip/hiprtc.h and amd_comgr/amd_comgr.h that oncejit calls, as ROCm 6 has them. They are
// declared here so that building needs no ROCm, and every build can use one that is installed later.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/library.hpp"

namespace oncejit::jit {

#define ONCEJIT_AMD_FUNCTION(Result, function, ...) \
  Result (*function)(__VA_ARGS__) = reinterpret_cast<Result (*)(__VA_ARGS__)>(library.symbol(#function))

struct HiprtcApi {
  enum class Result : unsigned { success = 0, compilation_error = 6 };
  using Program = struct OpaqueProgram*;

  base::Library library;
  ONCEJIT_AMD_FUNCTION(const char*, hiprtcGetErrorString, Result);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcCreateProgram, Program*, const char* text, const char* name, int headers,
                       const char** header_texts, const char** header_names);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcDestroyProgram, Program*);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcAddNameExpression, Program, const char* expression);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcCompileProgram, Program, int count, const char** options);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcGetLoweredName, Program, const char* expression, const char** symbol);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcGetProgramLogSize, Program, std::size_t*);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcGetProgramLog, Program, char*);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcGetCodeSize, Program, std::size_t*);
  ONCEJIT_AMD_FUNCTION(Result, hiprtcGetCode, Program, char*);
};

struct ComgrApi {
  enum class Status : unsigned { success = 0 };
  enum class DataKind : unsigned { executable = 8 };
  enum class SymbolInfo : unsigned { name_length = 0, name = 1, type = 2 };
  enum class SymbolType : int { none = 0, function = 2 };

  /// Data, metadata nodes, symbols and disassemblers all have this layout.
  struct Handle {
    std::uint64_t number;
  };

  base::Library library;
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_status_string, Status, const char**);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_get_isa_count, std::size_t*);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_get_isa_name, std::size_t index, const char**);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_create_data, DataKind, Handle* data);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_set_data, Handle data, std::size_t, const char*);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_release_data, Handle data);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_get_data_metadata, Handle data, Handle* node);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_metadata_lookup, Handle map, const char* key, Handle* node);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_get_metadata_list_size, Handle list, std::size_t*);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_index_list_metadata, Handle list, std::size_t index, Handle* node);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_get_metadata_string, Handle node, std::size_t*, char*);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_destroy_metadata, Handle node);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_iterate_symbols, Handle data, Status (*visit)(Handle, void*), void*);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_symbol_get_info, Handle symbol, SymbolInfo, void* value);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_create_disassembly_info, const char* isa,
                       std::uint64_t (*read)(std::uint64_t from, char* to, std::uint64_t size, void*),
                       void (*print)(const char* instruction, void*), void (*annotate)(std::uint64_t, void*),
                       Handle* disassembler);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_disassemble_instruction, Handle disassembler, std::uint64_t address,
                       void*, std::uint64_t* size);
  ONCEJIT_AMD_FUNCTION(Status, amd_comgr_destroy_disassembly_info, Handle disassembler);
};

#undef ONCEJIT_AMD_FUNCTION

}  // namespace oncejit::jit
