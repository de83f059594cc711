#include "fake_hip/fake_hip.hpp"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <thread>

#include <hip/hip_runtime_api.h>

#include "fake_hip/code_object.hpp"

using namespace fake_hip;

// HIP's header leaves these incomplete.
struct ihipModuleSymbol_t : KernelFacts {
  int device;
  const char* image;  // the caller's, as HIP keeps no copy
};

struct ihipModule_t {
  std::list<ihipModuleSymbol_t> functions;
};

struct ihipStream_t {
  int device = 0;
  bool capturing = false;
  bool spoiled = false;
  float milliseconds = 0;
  std::vector<std::pair<hipFunction_t, Launched>> graph;
};

struct ihipEvent_t {
  int device = 0;
  float milliseconds = 0;
  bool finished = false;
};

namespace {

Setup setup_from_environment() {
  Setup setup;
  if (const char* first = std::getenv("FAKE_HIP_FIRST_ARCHITECTURE")) setup.architectures[0] = first;
  return setup;
}

struct State {
  std::mutex mutex;  // guards all below, and everything that a handle points to
  Setup setup = setup_from_environment();
  Journal journal;
  bool started = false;
  bool torn_down = false;
  std::list<ihipModule_t> modules;
  std::list<ihipStream_t> streams{{.device = 0}, {.device = 1}};  // the default ones first
  std::list<std::string> memory;
};

thread_local int current_device = 0;
thread_local hipError_t last_error = hipSuccess;
thread_local hipStreamCaptureMode thread_mode = hipStreamCaptureModeGlobal;

State& state() {
  static auto* const made = new State;
  return *made;
}

void tear_down() {
  {
    const std::scoped_lock lock(state().mutex);
    state().torn_down = true;
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(10));  // other threads get to meet the dead runtime
}

/// Ends the call with `failure` unless the condition holds.
void need(bool condition, hipError_t failure) {
  if (!condition) throw failure;  // NOLINT(*-throw-by-value-catch-by-reference)
}

/// Runs the body of a function of HIP's. A failure stays until it is fetched, as from ROCm 7 on.
template <class Body>
hipError_t call(const Body& body) try {
  const std::scoped_lock lock(state().mutex);
  if (!state().started) state().started = std::atexit(tear_down) == 0;
  if (state().torn_down) std::abort();  // HIP would use devices that it has freed
  body();
  return hipSuccess;
} catch (const hipError_t& failure) {
  return last_error = failure;
}

int checked(int device) {
  need(device == 0 || device == 1, hipErrorInvalidDevice);
  return device;
}

/// `hipStreamLegacy` is unknown here, as it is to ROCm 6.0.
ihipStream_t& stream_of(hipStream_t stream) {
  auto& all = state().streams;
  if (stream == nullptr || stream == hipStreamPerThread) return *std::next(all.begin(), current_device);
  need(std::ranges::any_of(all, [&](const ihipStream_t& known) { return &known == stream; }),
       hipErrorContextIsDestroyed);
  return *stream;
}

/// Fails, and spoils every capture on every device, if there is one.
void forbid_during_capture() {
  for (auto& stream : state().streams) stream.spoiled = stream.capturing;
  need(std::ranges::none_of(state().streams, &ihipStream_t::capturing), hipErrorStreamCaptureUnsupported);
}

void begin_unsafe_call() {
  if (thread_mode != hipStreamCaptureModeRelaxed) forbid_during_capture();
}

void run(hipFunction_t function, const Launched& launched, ihipStream_t& stream) {
  if (std::strncmp(function->image, ELFMAG, SELFMAG) != 0) std::abort();
  stream.milliseconds += 1;
  if (state().journal.launches.size() < 1000) state().journal.launches.push_back(launched);
}

hipError_t launch(hipFunction_t function, Launched launched, void** parameters) {
  return call([&] {
    ihipStream_t& stream = stream_of(static_cast<hipStream_t>(launched.stream));
    need(stream.device == current_device, hipErrorInvalidResourceHandle);
    need(function->device == current_device, hipErrorInvalidDevice);
    need(std::ranges::count(launched.grid_and_block, 0U) == 0, hipErrorInvalidValue);
    launched.device = current_device;
    for (const auto size : function->parameter_sizes)
      launched.arguments.emplace_back(static_cast<const char*>(*parameters++), size);
    if (stream.capturing && !launched.cooperative) {  // ROCm 6 captures no cooperative launch
      stream.graph.emplace_back(function, launched);
    } else {
      run(function, launched, stream);
    }
  });
}

}  // namespace

void fake_hip_set_up(const Setup& setup) { state().setup = setup; }

void fake_hip_read(Journal& journal) {
  const std::scoped_lock lock(state().mutex);
  journal = state().journal;
  journal.allocations = state().memory.size();
}

void* fake_hip_new_stream() { return &state().streams.emplace_back(ihipStream_t{.device = current_device}); }

void fake_hip_begin_capture(void* stream) {
  *static_cast<hipStream_t>(stream) = {.device = static_cast<hipStream_t>(stream)->device, .capturing = true};
}

bool fake_hip_end_capture(void* stream) {
  static_cast<hipStream_t>(stream)->capturing = false;
  return !static_cast<hipStream_t>(stream)->spoiled;
}

void fake_hip_replay(void* stream) {
  for (const auto& [function, launched] : static_cast<hipStream_t>(stream)->graph)
    run(function, launched, *static_cast<hipStream_t>(stream));
}

int fake_hip_last_launch(void** stream) {
  *stream = state().journal.launches.back().stream;
  return state().journal.launches.back().device;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
hipError_t hipRuntimeGetVersion(int* version) {
  return call([&] { *version = 60'342'134; });
}

const char* hipGetErrorName(hipError_t error) {
  return error == hipErrorOutOfMemory ? "hipErrorOutOfMemory" : "another error";
}

const char* hipGetErrorString(hipError_t /*error*/) { return "the double refuses"; }

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

hipError_t hipGetDeviceCount(int* count) {
  return call([&] { *count = 2; });
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  return call([&] {
    const std::string& architecture = state().setup.architectures.at(checked(device));
    *properties = {};
    ("Double " + std::to_string(device)).copy(properties->name, sizeof properties->name);
    architecture.copy(properties->gcnArchName, sizeof properties->gcnArchName);
    properties->warpSize = architecture.starts_with("gfx9") ? 64 : 32;
    properties->multiProcessorCount = 2;
    properties->sharedMemPerBlock = 65536;
  });
}

hipError_t hipGetDevice(int* device) {
  return call([&] { *device = current_device; });
}

hipError_t hipSetDevice(int device) {
  return call([&] { current_device = checked(device); });
}

hipError_t hipDeviceSynchronize() { return call(forbid_during_capture); }

hipError_t hipStreamGetDevice(hipStream_t stream, hipDevice_t* device) {
  return call([&] { *device = stream_of(stream).device; });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return call([&] {
    if (stream_of(stream).capturing) forbid_during_capture();
  });
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  return call([&] {
    *status = stream_of(stream).capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  });
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return call([&] { std::swap(*mode, thread_mode); });
}

hipError_t hipEventCreate(hipEvent_t* event) {
  return call([&] { *event = new ihipEvent_t{current_device}, ++state().journal.events; });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return call([&] { delete event, --state().journal.events; });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return call([&] {
    need(event->device == stream_of(stream).device, hipErrorInvalidHandle);
    event->milliseconds = stream_of(stream).milliseconds;
  });
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return call([&] { event->finished = true; });
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  return call([&] {
    need(stop->finished, hipErrorNotReady);
    *milliseconds = stop->milliseconds - start->milliseconds;
  });
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* bytes) {
  return call([&] {
    begin_unsafe_call();
    const auto* const image = static_cast<const char*>(bytes);
    const auto header = doubles::read_at<Elf64_Ehdr>(image);
    need(header.e_machine == EM_AMDGPU, hipErrorInvalidImage);
    need(header.e_ident[EI_ABIVERSION] + 2 <= state().setup.newest_code_object, hipErrorInvalidImage);
    const std::map<unsigned, std::string> machines{
        {0x3f, "gfx90a"}, {0x4c, "gfx942"}, {0x36, "gfx1030"}, {0x41, "gfx1100"}};
    need(state().setup.architectures.at(current_device).starts_with(machines.at(header.e_flags & 0xffU)),
         hipErrorNoBinaryForGpu);
    *module = &state().modules.emplace_back();
    for (const auto& kernel : kernels_in(image))
      (*module)->functions.push_back({kernel, current_device, image});
    state().journal.loads.push_back(current_device);
  });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* symbol) {
  return call([&] {
    const auto found = std::ranges::find(module->functions, symbol, &KernelFacts::symbol);
    need(found != module->functions.end() && found->device == current_device, hipErrorNotFound);
    *function = &*found;
  });
}

hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t function) {
  return call([&] {
    const bool threads = attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    need(threads || attribute == HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, hipErrorInvalidValue);
    need(function->device == current_device, hipErrorInvalidDevice);
    *value = static_cast<int>(threads ? function->most_threads : function->static_bytes);
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void** parameters, void** extra) {
  if (extra != nullptr) return hipErrorInvalidValue;
  return launch(function, {0, stream, {grid_x, grid_y, grid_z, block_x, block_y, block_z}, shared_bytes},
                parameters);
}

hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                            unsigned grid_z, unsigned block_x, unsigned block_y,
                                            unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                            void** parameters) {
  return launch(function,
                {0, stream, {grid_x, grid_y, grid_z, block_x, block_y, block_z}, shared_bytes, true},
                parameters);
}

hipError_t hipMalloc(void** memory, std::size_t size) {
  return call([&] {
    begin_unsafe_call();
    need(size <= 1U << 30U, hipErrorOutOfMemory);
    *memory = state().memory.emplace_back(size, '\0').data();
  });
}

hipError_t hipFree(void* memory) {
  return call([&] {
    begin_unsafe_call();
    need(state().memory.remove_if([&](const std::string& block) { return block.data() == memory; }) == 1,
         hipErrorInvalidValue);
  });
}

hipError_t hipMemcpy(void* to, const void* from, std::size_t size, hipMemcpyKind kind) {
  return call([&] {
    forbid_during_capture();
    const auto start = reinterpret_cast<std::uintptr_t>(kind == hipMemcpyHostToDevice ? to : from);
    const auto holds = [&](const std::string& block) {
      const auto first = reinterpret_cast<std::uintptr_t>(block.data());
      return start >= first && start + size <= first + block.size();
    };
    need(std::ranges::any_of(state().memory, holds), hipErrorInvalidValue);
    std::memcpy(to, from, size);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
