// Streams, captures and memory.
#include <cstring>

#include "fake_cuda/state.hpp"

using namespace fake_cuda;

namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

void spoil_capture(CUstream_st& stream) {
  if (stream.capture) stream.capture->spoiled = true;
  need(!stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

char* memory_at(CUdeviceptr address, std::size_t size) {
  auto& memory = current_context().memory;
  auto block = memory.upper_bound(address);
  need(block != memory.begin(), CUDA_ERROR_INVALID_VALUE);
  --block;
  need(address + size <= block->first + block->second.size(), CUDA_ERROR_INVALID_VALUE);
  return &block->second[address - block->first];
}

}  // namespace

CUctx_st& fake_cuda::context_of(CUstream stream) {
  if (is_default(stream)) return current_context();
  CUcontext owner = nullptr;
  for (auto& context : driver().contexts) {
    for (auto& known : context.streams) {
      if (&known == stream) owner = &context;
    }
  }
  need(owner != nullptr, CUDA_ERROR_INVALID_HANDLE);
  return *owner;
}

void fake_cuda::begin_unsafe_call() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (auto& context : driver().contexts) {
    for (auto& stream : context.streams) {
      if (!stream.capture) continue;
      const auto mode = stream.capture->mode;
      if (stream.capture->thread == std::this_thread::get_id()
              ? mode != CU_STREAM_CAPTURE_MODE_RELAXED
              : mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL) {
        spoil_capture(stream);
      }
    }
  }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return call([&] { *stream = &current_context().streams.emplace_back(); });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call([&] { *context = &context_of(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call([&] {
    context_of(stream);
    if (!is_default(stream)) spoil_capture(*stream);
  });
}

CUresult cuCtxSynchronize() {
  return call([&] {
    for (auto& stream : current_context().streams) spoil_capture(stream);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call([&] { stream->capture = {mode, std::this_thread::get_id()}; });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* /*graph*/) {
  return call([&] {
    const bool spoiled = stream->capture.value().spoiled;
    stream->capture.reset();
    need(!spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call([&] { std::swap(*mode, thread_mode); });
}

/// It takes the lowest free address, so one from before a reset is soon another allocation's.
CUresult cuMemAlloc(CUdeviceptr* address, std::size_t size) {
  return call([&] {
    begin_unsafe_call();
    CUctx_st& context = current_context();
    constexpr CUdeviceptr slot = 1ULL << 30U;
    need(size > 0 && size <= slot, CUDA_ERROR_INVALID_VALUE);
    *address = static_cast<CUdeviceptr>(&context - driver().contexts.data() + 1) << 40U;
    while (context.memory.contains(*address)) *address += slot;
    context.memory[*address].resize(size);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call([&] {
    begin_unsafe_call();
    need(current_context().memory.erase(address) == 1, CUDA_ERROR_INVALID_VALUE);
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t size) {
  return call([&] { std::memcpy(memory_at(to, size), from, size); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t size) {
  return call([&] { std::memcpy(to, memory_at(from, size), size); });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
