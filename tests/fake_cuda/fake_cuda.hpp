// A double of libcuda.so.1 with two devices. It runs no kernel: it holds each call to the rules in cuda.h,
// and writes down what was loaded and launched. These are its controls.
#pragma once

#include <cuda.h>

#include <array>
#include <map>
#include <string>
#include <vector>

namespace fake_cuda {

struct Setup {
  std::array<int, 2> architectures{90, 90};
  int version = 99000;
};

struct Launched {
  int device = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  std::string symbol;
  std::array<unsigned, 6> grid_and_block{};
  unsigned shared_bytes = 0;
  std::map<CUlaunchAttributeID, CUlaunchAttributeValue> attributes;
  std::vector<std::string> arguments;  // each one's bytes, in the sizes that the cubin states
};

struct Journal {
  std::vector<CUcontext> loads;
  std::vector<Launched> launches;  // the first thousand
  std::array<int, 2> primary_contexts_made{};
  std::size_t allocations = 0;  // that are alive
};

}  // namespace fake_cuda

extern "C" {
/// Call it before `cuInit`.
void fake_cuda_set_up(const fake_cuda::Setup& setup);
void fake_cuda_read(fake_cuda::Journal& journal);
/// `cuCtxCreate`, whose parameters differ between releases.
CUresult fake_cuda_create_context(CUcontext* context, CUdevice device);
}
