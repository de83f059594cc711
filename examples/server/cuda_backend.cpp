// The driver and cuBLAS are opened at run time, so that one program also runs where there is no GPU.
#include "backend.hpp"
#include "refusal.hpp"

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>

#define QUOTED(name) #name
#define EXPANDED(name) QUOTED(name)
/// The headers' macros turn a name into that of its current version, such as `cuMemcpyHtoDAsync_v2`.
#define IMPORT(library, name) decltype(::name)* const name = library.find<decltype(::name)>(EXPANDED(name))

namespace server {
namespace {

/// It stays loaded: the vendor's libraries run threads of their own.
class Library {
 public:
  explicit Library(const char* name) : handle_(::dlopen(name, RTLD_NOW)) {
    if (handle_ == nullptr) refuse(::dlerror(), "; install it, or add its folder to LD_LIBRARY_PATH");
  }

  template <class Function>
  Function* find(const char* name) const {
    void* const found = ::dlsym(handle_, name);
    if (found == nullptr) refuse(::dlerror(), "; this server needs CUDA 12 or later");
    return reinterpret_cast<Function*>(found);
  }

 private:
  void* handle_;
};

/// C++ has a second `cublasGemmEx`, so this names the library's, and the cast below checks it.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                            const void*, cudaDataType, int, const void*, cudaDataType, int, const void*,
                            void*, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
static_assert(std::is_pointer_v<decltype(static_cast<Gemm*>(&cublasGemmEx))>);

cudaDataType type_of(const Tensor& tensor) {
  if (tensor.dtype == oncejit::f32) return CUDA_R_32F;
  return tensor.dtype == oncejit::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(oncejit::Engine& engine) {
    CUdevice device = 0;
    check(cuInit(0), "start the driver");
    check(cuDeviceGet(&device, 0), "open the GPU");
    // The primary context is the one that oncejit and cuBLAS use too.
    check(cuDevicePrimaryCtxRetain(&context_, device), "make the GPU's context");
    enter();
    CUstream stream = nullptr;
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream");
    stream_ = {stream, cuStreamDestroy};

    // With a workspace of ours, cuBLAS puts no allocation into a graph. This is its size for Hopper.
    workspace_ = engine.allocate(oncejit::u8, std::size_t{32} << 20U);
    cublasHandle_t blas = nullptr;
    check(cublasCreate(&blas), "start cuBLAS");
    blas_ = {blas, cublasDestroy};
    check(cublasSetStream(blas, stream), "give cuBLAS the stream");  // first, since it resets the workspace
    check(cublasSetWorkspace(blas, workspace_->data(), workspace_->size()), "give cuBLAS its workspace");
    check(cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "keep sums in float");
  }

  [[nodiscard]] oncejit::Stream stream() const override { return stream_.get(); }

  // cuBLAS counts columns first, so it sees each matrix transposed: out^T = weight @ x^T.
  void multiply(const Tensor& x, const Tensor& weight, const Tensor& out) override {
    const auto rows = static_cast<int>(x.shape[0]);
    const auto depth = static_cast<int>(x.shape[1]);
    const auto columns = static_cast<int>(weight.shape[0]);
    const float one = 1;
    const float zero = 0;
    check(gemm_(blas_.get(), CUBLAS_OP_T, CUBLAS_OP_N, columns, rows, depth, &one, weight.data,
                type_of(weight), depth, x.data, type_of(x), depth, &zero, out.data, type_of(out), columns,
                CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
          "multiply matrices");
  }

  void upload(void* to, std::span<const std::byte> from) override {
    enter();
    check(cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(to), from.data(), from.size(), stream_.get()),
          "copy to the GPU");
  }

  void download(std::span<std::byte> to, const void* from) override {
    enter();
    check(cuMemcpyDtoHAsync(to.data(), reinterpret_cast<CUdeviceptr>(from), to.size(), stream_.get()),
          "copy from the GPU");
    check(cuStreamSynchronize(stream_.get()), "finish a step");
  }

  Work record(Work work) override {
    enter();
    work();  // cuBLAS picks and loads its kernels on first use, which is better done outside a capture
    CUgraph captured = nullptr;
    check(cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "begin a capture");
    work();
    check(cuStreamEndCapture(stream_.get(), &captured), "end a capture");
    const std::shared_ptr<CUgraph_st> graph(captured, cuGraphDestroy);
    CUgraphExec made = nullptr;
    check(cuGraphInstantiateWithFlags(&made, captured, 0), "instantiate a graph");
    const Work replay = [this, runnable = std::shared_ptr<CUgraphExec_st>(made, cuGraphExecDestroy)] {
      enter();
      check(cuGraphLaunch(runnable.get(), stream_.get()), "launch a graph");
    };
    replay();  // the first launch uploads the graph
    check(cuStreamSynchronize(stream_.get()), "finish a step");
    return replay;
  }

 private:
  /// A context is current for one thread, and the thread that serves is not the one that loads.
  void enter() const { check(cuCtxSetCurrent(context_), "make the GPU's context current"); }

  void check(CUresult result, const char* action) const {
    if (result == CUDA_SUCCESS) return;
    const char* cause = nullptr;
    cuGetErrorString(result, &cause);
    fail(action, cause != nullptr ? cause : "an error that the driver does not know");
  }
  void check(cublasStatus_t status, const char* action) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail(action, cublasGetStatusString(status));
  }
  [[noreturn]] static void fail(const std::string& action, const char* cause) {
    throw oncejit::Error(oncejit::Errc::device, "cannot " + action + ": " + cause);
  }

  Library driver_{"libcuda.so.1"};
  IMPORT(driver_, cuInit);
  IMPORT(driver_, cuGetErrorString);
  IMPORT(driver_, cuDeviceGet);
  IMPORT(driver_, cuDevicePrimaryCtxRetain);
  IMPORT(driver_, cuCtxSetCurrent);
  IMPORT(driver_, cuStreamCreate);
  IMPORT(driver_, cuStreamDestroy);
  IMPORT(driver_, cuStreamSynchronize);
  IMPORT(driver_, cuStreamBeginCapture);
  IMPORT(driver_, cuStreamEndCapture);
  IMPORT(driver_, cuGraphInstantiateWithFlags);
  IMPORT(driver_, cuGraphLaunch);
  IMPORT(driver_, cuGraphDestroy);
  IMPORT(driver_, cuGraphExecDestroy);
  IMPORT(driver_, cuMemcpyHtoDAsync);
  IMPORT(driver_, cuMemcpyDtoHAsync);

  Library cublas_{"libcublas.so." EXPANDED(CUBLAS_VER_MAJOR)};
  IMPORT(cublas_, cublasCreate);
  IMPORT(cublas_, cublasDestroy);
  IMPORT(cublas_, cublasSetStream);
  IMPORT(cublas_, cublasSetWorkspace);
  IMPORT(cublas_, cublasSetMathMode);
  IMPORT(cublas_, cublasGetStatusString);
  Gemm* gemm_ = cublas_.find<Gemm>("cublasGemmEx");

  CUcontext context_ = nullptr;
  std::shared_ptr<CUstream_st> stream_;
  std::optional<oncejit::Buffer> workspace_;
  std::shared_ptr<cublasContext> blas_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(oncejit::Engine& engine) {
  return std::make_unique<CudaBackend>(engine);
}

}  // namespace server

#else

std::unique_ptr<server::Backend> server::make_cuda_backend(oncejit::Engine& /*engine*/) {
  refuse(
      "this server was built without cuBLAS's headers; build it with CUDA_HOME set to a full CUDA toolkit");
}

#endif
