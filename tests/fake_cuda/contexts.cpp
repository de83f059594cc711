// Start and exit, devices and contexts.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "fake_cuda/state.hpp"

using namespace fake_cuda;

namespace {

// Plain data, since the main thread still calls in after `exit` has destroyed its thread-local objects.
thread_local std::array<CUcontext, 16> stack;
thread_local std::size_t depth = 0;

CUctx_st& alive(CUcontext context) {
  need(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  need(context->id != 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *context;
}

CUcontext top() { return depth > 0 ? stack[depth - 1] : nullptr; }

int checked(CUdevice device) {
  need(device == 0 || device == 1, CUDA_ERROR_INVALID_DEVICE);
  return device;
}

void shut_down() {
  call([] { driver().status = CUDA_ERROR_DEINITIALIZED; });
  // Other threads get to meet the dead driver, as they do while the real one's teardown goes on.
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

}  // namespace

Driver& fake_cuda::driver() {
  static auto* const state = new Driver;
  return *state;
}

CUctx_st& fake_cuda::current_context() { return alive(top()); }

void fake_cuda_set_up(const Setup& setup) { driver().setup = setup; }

void fake_cuda_read(Journal& journal) {
  const std::scoped_lock lock(driver().mutex);
  journal = driver().journal;
  for (const auto& context : driver().contexts) journal.allocations += context.memory.size();
}

CUresult fake_cuda_create_context(CUcontext* context, CUdevice device) {
  return call([&] {
    *context = std::ranges::find(driver().contexts.begin() + 2, driver().contexts.end(), 0U, &CUctx_st::id);
    need(*context != driver().contexts.end(), CUDA_ERROR_OUT_OF_MEMORY);
    **context = {.device = checked(device), .id = ++driver().last_id};
    stack.at(depth++) = *context;
  });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned /*flags*/) {
  const std::scoped_lock lock(driver().mutex);
  if (driver().status == CUDA_ERROR_NOT_INITIALIZED && std::atexit(shut_down) == 0)
    driver().status = CUDA_SUCCESS;
  return driver().status;
}

CUresult cuDriverGetVersion(int* version) {
  *version = driver().setup.version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char** name) {
  thread_local std::array<char, 32> text;
  (void)std::snprintf(text.data(), text.size(), "error %d", result);
  *name = text.data();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*result*/, const char** meaning) {
  *meaning = "the double refuses";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = 2; });
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  return call([&] { *device = checked(index); });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return call([&] { (void)std::snprintf(name, size, "Double %d", checked(device)); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] {
    const int architecture = driver().architecture(checked(device));
    const std::map<CUdevice_attribute, int> values{
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture % 10},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 100},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, driver().most_shared_bytes(device)}};
    need(values.contains(attribute), CUDA_ERROR_INVALID_VALUE);
    *value = values.at(attribute);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] {
    *context = &driver().contexts.at(checked(device));
    if ((*context)->id != 0) return;
    **context = {.device = device, .id = ++driver().last_id};
    ++driver().journal.primary_contexts_made.at(device);
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return call([&] { driver().contexts.at(checked(device)) = {}; });
}

CUresult cuCtxDestroy(CUcontext context) {
  return call([&] {
    alive(context) = {};
    if (top() == context) --depth;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call([&] { *context = top(); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] {
    need(context != nullptr, CUDA_ERROR_INVALID_VALUE);
    stack.at(depth++) = context;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call([&] {
    need(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    *context = stack[--depth];
  });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return call([&] { *id = alive(context != nullptr ? context : top()).id; });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call([&] { *device = current_context().device; });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
