#include "jit/devices/hip_driver.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "base/fork.hpp"
#include "base/text.hpp"
#include "jit/compilers/hiprtc_files.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit::jit {
namespace {

std::atomic<int> threads_inside_hip{0};
std::atomic<bool> hip_is_closed{false};
std::atomic<std::uint64_t> generation_of_hip{0};

void close_hip() {
  hip_is_closed = true;
  if (generation_of_hip != base::fork_generation()) return;  // the threads that were counted are the parent's
  // A thread that waits for a kernel which never ends must not keep the process alive.
  for (int waits = 0; threads_inside_hip > 0 && waits < 5000; ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

/// The runtime brings AMD's whole compiler with it, so it is not loaded where it can find no GPU.
std::filesystem::path hip_library() {
  if (const auto loaded = base::loaded_library("libamdhip64")) return *loaded;
  if (::access("/dev/kfd", F_OK) != 0 && ::access("/dev/dxg", F_OK) != 0)  // the second is WSL's
    throw Error(Errc::unavailable, "there is no /dev/kfd");
  // The bare name leaves it to the loader, whose message says what is missing.
  return find_rocm_library("libamdhip64").value_or("libamdhip64.so");
}

}  // namespace

void HipDriver::fail(Result result, std::string_view action, std::string_view advice) const {
  hipGetLastError();  // or the host program's next check would find this error, and blame its own work
  base::fail(Errc::device, "cannot {}: {} ({}){}{}", action, hipGetErrorString(result),
             hipGetErrorName(result), advice.empty() ? "" : "; ", advice);
}

const HipDriver& hip_driver() {
  static const HipDriver* const driver = [] {
    try {
      const HipDriver opened{{base::Library(hip_library())}};
      int count = 0;  // any call starts HIP, and this one fails where there is no GPU
      opened.check(opened.hipGetDeviceCount(&count), "count the GPUs");
      generation_of_hip = base::fork_generation();
      (void)std::atexit(close_hip);  // later than HIP's own handlers, so it runs before them
      return new HipDriver(opened);  // never destroyed: other threads may launch while the process exits
    } catch (const Error& error) {
      base::fail(Errc::unavailable,
                 "no AMD GPU can be used: {}. It takes ROCm 6 or later, and access to /dev/kfd and /dev/dri",
                 error.what());
    }
  }();
  return *driver;
}

InsideHip::InsideHip() {
  if (!hip_is_closed) {  // first, so that threads which keep trying do not keep the count above zero
    ++threads_inside_hip;
    if (!hip_is_closed) return;
    --threads_inside_hip;
  }
  throw DriverShutDown(Errc::device, "cannot use an AMD GPU while the process exits");
}

InsideHip::~InsideHip() { --threads_inside_hip; }

}  // namespace oncejit::jit
