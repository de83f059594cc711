// Modules, functions and launches.
#include <algorithm>
#include <span>

#include "fake_cuda/state.hpp"

using namespace fake_cuda;

namespace {

CUfunc_st& in_current_context(CUfunction function) {
  const auto holds = [&](CUmod_st& module) {
    return std::ranges::any_of(module.functions, [&](CUfunc_st& known) { return &known == function; });
  };
  need(std::ranges::any_of(current_context().modules, holds), CUDA_ERROR_INVALID_HANDLE);
  return *function;
}

void check_attribute(const CUlaunchConfig& config, const CUlaunchAttribute& attribute, int architecture) {
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) return;
  need(architecture >= 90, CUDA_ERROR_NOT_SUPPORTED);
  if (attribute.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) return;
  const auto [x, y, z] = attribute.value.clusterDim;
  need(x * y * z <= 8 && config.gridDimX % x == 0 && config.gridDimY % y == 0 && config.gridDimZ % z == 0,
       CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call([&] {
    begin_unsafe_call();
    CUctx_st& context = current_context();
    Cubin cubin = read_cubin(static_cast<const char*>(image));
    const int device = driver().architecture(context.device);
    need(cubin.toolkit_major <= driver().setup.version / 1000, CUDA_ERROR_INVALID_IMAGE);
    need(cubin.architecture / 10 == device / 10 && cubin.architecture <= device,
         CUDA_ERROR_NO_BINARY_FOR_GPU);
    *module = &context.modules.emplace_back(CUmod_st{std::move(cubin.functions)});
    driver().journal.loads.push_back(&context);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* symbol) {
  return call([&] {
    const auto found = std::ranges::find(module->functions, symbol, &CUfunc_st::symbol);
    need(found != module->functions.end(), CUDA_ERROR_NOT_FOUND);
    *function = &in_current_context(&*found);
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return call([&] {
    const int static_bytes = in_current_context(function).static_bytes;
    const bool threads = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    need(threads || attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE);
    *value = threads ? 1024 : static_bytes;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call([&] {
    const int room =
        driver().most_shared_bytes(current_context().device) - in_current_context(function).static_bytes;
    need(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= room,
         CUDA_ERROR_INVALID_VALUE);
    function->most_dynamic_bytes = value;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** /*extra*/) {
  return call([&] {
    CUctx_st& context = current_context();
    const CUfunc_st& kernel = in_current_context(function);
    need(&context_of(config->hStream) == &context, CUDA_ERROR_INVALID_HANDLE);
    need(config->sharedMemBytes <= static_cast<unsigned>(kernel.most_dynamic_bytes),
         CUDA_ERROR_INVALID_VALUE);
    Launched launched{context.device,
                      &context,
                      config->hStream,
                      kernel.symbol,
                      {config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                       config->blockDimY, config->blockDimZ},
                      config->sharedMemBytes};
    need(std::ranges::count(launched.grid_and_block, 0U) == 0, CUDA_ERROR_INVALID_VALUE);
    for (const auto& attribute : std::span(config->attrs, config->numAttrs)) {
      check_attribute(*config, attribute, driver().architecture(context.device));
      launched.attributes[attribute.id] = attribute.value;
    }
    for (const auto size : kernel.parameter_sizes)
      launched.arguments.emplace_back(static_cast<const char*>(*parameters++), size);
    if (driver().journal.launches.size() < 1000) driver().journal.launches.push_back(std::move(launched));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
