// The parts of amd_comgr/amd_comgr.h that oncejit calls, as ROCm 6 has them. They are declared here so that
// building needs no ROCm, and every build can use one that is installed later.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/library.hpp"

namespace oncejit::jit {

struct ComgrApi {
  enum class Status : unsigned { success = 0 };
  enum class DataKind : unsigned { executable = 8 };

  /// Data, metadata nodes and disassemblers all have this layout.
  struct Handle {
    std::uint64_t number;
  };

  base::Library library;
  ONCEJIT_IMPORT_AS(Status, amd_comgr_status_string, Status, const char**);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_get_isa_count, std::size_t*);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_get_isa_name, std::size_t index, const char**);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_create_data, DataKind, Handle* data);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_set_data, Handle data, std::size_t, const char*);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_release_data, Handle data);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_get_data_metadata, Handle data, Handle* node);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_metadata_lookup, Handle map, const char* key, Handle* node);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_get_metadata_list_size, Handle list, std::size_t*);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_index_list_metadata, Handle list, std::size_t index, Handle* node);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_get_metadata_string, Handle node, std::size_t*, char*);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_destroy_metadata, Handle node);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_create_disassembly_info, const char* isa,
                    std::uint64_t (*read)(std::uint64_t from, char* to, std::uint64_t size, void*),
                    void (*print)(const char* instruction, void*), void (*annotate)(std::uint64_t, void*),
                    Handle* disassembler);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_disassemble_instruction, Handle disassembler, std::uint64_t address,
                    void*, std::uint64_t* size);
  ONCEJIT_IMPORT_AS(Status, amd_comgr_destroy_disassembly_info, Handle disassembler);
};

}  // namespace oncejit::jit
