// The parts of hip/hip_runtime_api.h that oncejit calls, as ROCm 6 and 7 have them. They are declared here so
// that building needs no ROCm, and every build can use one that is installed later.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/library.hpp"

namespace oncejit::jit {

struct HipApi {
  enum class Result : unsigned { success = 0, invalid_image = 200, no_binary_for_gpu = 209 };
  enum class CopyKind : unsigned { to_device = 1, from_device = 2 };
  enum class CaptureMode : unsigned { relaxed = 2 };
  enum class CaptureStatus : unsigned { none = 0 };
  enum class FunctionAttribute : unsigned { most_threads = 0, static_shared_bytes = 1 };
  using Queue = struct OpaqueHipStream*;
  using Event = struct OpaqueHipEvent*;
  using Module = struct OpaqueHipModule*;
  using Entry = struct OpaqueHipFunction*;

  /// The handles that stand for a default stream of the current device, as null does.
  static constexpr std::uintptr_t legacy_stream = 1;
  static constexpr std::uintptr_t per_thread_stream = 2;

  /// The function's name holds the version of this layout, so later releases keep it.
  struct Properties {
    std::array<char, 256> name;
    std::array<std::byte, 40> unused_1;
    std::size_t shared_bytes_per_block;
    std::array<std::byte, 4> unused_2;
    int warp_size;
    std::array<std::byte, 76> unused_3;
    int multiprocessors;
    std::array<std::byte, 768> unused_4;
    std::array<char, 256> architecture;
    std::array<std::byte, 56> unused_5;
  };

  base::Library library;
  ONCEJIT_IMPORT_AS(Result, hipRuntimeGetVersion, int*);
  ONCEJIT_IMPORT_AS(const char*, hipGetErrorName, Result);
  ONCEJIT_IMPORT_AS(const char*, hipGetErrorString, Result);
  ONCEJIT_IMPORT_AS(Result, hipGetLastError, void);
  ONCEJIT_IMPORT_AS(Result, hipGetDeviceCount, int*);
  ONCEJIT_IMPORT_AS(Result, hipGetDevicePropertiesR0600, Properties*, int device);
  ONCEJIT_IMPORT_AS(Result, hipGetDevice, int*);
  ONCEJIT_IMPORT_AS(Result, hipSetDevice, int);
  ONCEJIT_IMPORT_AS(Result, hipDeviceSynchronize, void);
  ONCEJIT_IMPORT_AS(Result, hipStreamGetDevice, Queue, int*);
  ONCEJIT_IMPORT_AS(Result, hipStreamSynchronize, Queue);
  ONCEJIT_IMPORT_AS(Result, hipStreamIsCapturing, Queue, CaptureStatus*);
  ONCEJIT_IMPORT_AS(Result, hipThreadExchangeStreamCaptureMode, CaptureMode*);
  ONCEJIT_IMPORT_AS(Result, hipEventCreate, Event*);
  ONCEJIT_IMPORT_AS(Result, hipEventRecord, Event, Queue);
  ONCEJIT_IMPORT_AS(Result, hipEventSynchronize, Event);
  ONCEJIT_IMPORT_AS(Result, hipEventElapsedTime, float* milliseconds, Event start, Event stop);
  ONCEJIT_IMPORT_AS(Result, hipEventDestroy, Event);
  ONCEJIT_IMPORT_AS(Result, hipModuleLoadData, Module*, const void* image);
  ONCEJIT_IMPORT_AS(Result, hipModuleGetFunction, Entry*, Module, const char* symbol);
  ONCEJIT_IMPORT_AS(Result, hipFuncGetAttribute, int*, FunctionAttribute, Entry);
  ONCEJIT_IMPORT_AS(Result, hipModuleLaunchKernel, Entry, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                    unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, Queue,
                    void** parameters, void** extra);
  ONCEJIT_IMPORT_AS(Result, hipModuleLaunchCooperativeKernel, Entry, unsigned grid_x, unsigned grid_y,
                    unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                    unsigned shared_bytes, Queue, void** parameters);
  ONCEJIT_IMPORT_AS(Result, hipMalloc, void**, std::size_t);
  ONCEJIT_IMPORT_AS(Result, hipFree, void*);
  ONCEJIT_IMPORT_AS(Result, hipMemcpy, void* to, const void* from, std::size_t, CopyKind);
};

}  // namespace oncejit::jit
