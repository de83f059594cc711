#include "jit/devices/cuda_driver.hpp"

#include "base/text.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit::jit {

void CudaDriver::fail(CUresult result, std::string_view action, std::string_view advice) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &meaning);
  const std::string message =
      base::format("cannot {}: {} ({}){}{}", action, meaning != nullptr ? meaning : "unknown error",
                   name != nullptr ? name : std::to_string(result), advice.empty() ? "" : "; ", advice);
  if (result == CUDA_ERROR_DEINITIALIZED) throw DriverShutDown(Errc::device, message);
  throw Error(Errc::device, message);
}

const CudaDriver& cuda_driver() {
  static const CudaDriver* const driver = [] {
    try {
      const CudaDriver opened{base::Library("libcuda.so.1")};
      opened.check(opened.cuInit(0), "start the CUDA driver");
      return new CudaDriver(opened);  // never destroyed: other threads may launch while the process exits
    } catch (const Error& error) {
      base::fail(
          Errc::unavailable,
          "no NVIDIA GPU can be used: {}. It takes a driver for CUDA 12 or later; to test without a GPU, set "
          "ONCEJIT_EMULATE=32",
          error.what());
    }
  }();
  return *driver;
}

}  // namespace oncejit::jit
