#pragma once

#include <cuda.h>

#include <string_view>

#include "base/library.hpp"

namespace oncejit::jit {

/// The CUDA Driver API, opened at run time. Every call here is in drivers for CUDA 12.0 and later.
struct CudaDriver {
  base::Library library;
  ONCEJIT_IMPORT(cuInit);
  ONCEJIT_IMPORT(cuDriverGetVersion);
  ONCEJIT_IMPORT(cuGetErrorName);
  ONCEJIT_IMPORT(cuGetErrorString);
  ONCEJIT_IMPORT(cuDeviceGet);
  ONCEJIT_IMPORT(cuDeviceGetCount);
  ONCEJIT_IMPORT(cuDeviceGetName);
  ONCEJIT_IMPORT(cuDeviceGetAttribute);
  ONCEJIT_IMPORT(cuDevicePrimaryCtxRetain);
  ONCEJIT_IMPORT(cuCtxGetCurrent);
  ONCEJIT_IMPORT(cuCtxGetId);
  ONCEJIT_IMPORT(cuCtxGetDevice);
  ONCEJIT_IMPORT(cuCtxPushCurrent);
  ONCEJIT_IMPORT(cuCtxPopCurrent);
  ONCEJIT_IMPORT(cuCtxSynchronize);
  ONCEJIT_IMPORT(cuStreamGetCtx);
  ONCEJIT_IMPORT(cuStreamSynchronize);
  ONCEJIT_IMPORT(cuThreadExchangeStreamCaptureMode);
  ONCEJIT_IMPORT(cuModuleLoadData);
  ONCEJIT_IMPORT(cuModuleGetFunction);
  ONCEJIT_IMPORT(cuFuncGetAttribute);
  ONCEJIT_IMPORT(cuFuncSetAttribute);
  ONCEJIT_IMPORT(cuLaunchKernel);
  ONCEJIT_IMPORT(cuLaunchKernelEx);
  ONCEJIT_IMPORT(cuMemAlloc);
  ONCEJIT_IMPORT(cuMemFree);
  ONCEJIT_IMPORT(cuMemcpyHtoD);
  ONCEJIT_IMPORT(cuMemcpyDtoH);

  /// Throws `Errc::device` with "cannot ACTION" and the driver's own words.
  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) fail(result, action);
  }
  [[noreturn]] void fail(CUresult result, std::string_view action, std::string_view advice = {}) const;
};

/// Opens and starts the driver. Throws `Errc::unavailable` where there is none, or no GPU.
const CudaDriver& cuda_driver();

/// Makes a context current, and puts the thread's own back.
class CurrentContext {
 public:
  CurrentContext(const CudaDriver& driver, CUcontext context) : driver_(driver) {
    CUcontext current = nullptr;
    driver.check(driver.cuCtxGetCurrent(&current), "read the current context");
    pushed_ = current != context;
    if (pushed_) driver.check(driver.cuCtxPushCurrent(context), "switch contexts");
  }
  ~CurrentContext() {
    CUcontext popped = nullptr;
    if (pushed_) driver_.cuCtxPopCurrent(&popped);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

 private:
  const CudaDriver& driver_;
  bool pushed_ = false;
};

}  // namespace oncejit::jit
