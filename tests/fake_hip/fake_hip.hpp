// A double of libamdhip64.so.6 with two devices. It runs no kernel: it holds each call to the rules in HIP's
// source, and writes down what was loaded and launched. These are its controls, which need no header of
// HIP's.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace fake_hip {

/// For a program that cannot be given one, `FAKE_HIP_FIRST_ARCHITECTURE` names the first device.
struct Setup {
  std::array<std::string, 2> architectures{"gfx942:sramecc+:xnack-", "gfx942:sramecc+:xnack-"};
  int newest_code_object = 99;
};

struct Launched {
  int device = 0;
  void* stream = nullptr;
  std::array<unsigned, 6> grid_and_block{};
  unsigned shared_bytes = 0;
  bool cooperative = false;
  std::vector<std::string> arguments;  // each one's bytes, in the sizes that the code object states
};

struct Journal {
  std::vector<int> loads;          // each one's device
  std::vector<Launched> launches;  // the first thousand that ran; each takes its stream a millisecond
  std::size_t allocations = 0;     // that are alive
  std::size_t events = 0;          // that are alive
};

}  // namespace fake_hip

extern "C" {
/// Call it before oncejit opens the library.
void fake_hip_set_up(const fake_hip::Setup& setup);
void fake_hip_read(fake_hip::Journal& journal);
/// On the current device.
void* fake_hip_new_stream();
/// In the global mode. The end gives false for a capture that was spoiled.
void fake_hip_begin_capture(void* stream);
bool fake_hip_end_capture(void* stream);
/// Runs what the stream last captured.
void fake_hip_replay(void* stream);
/// For Python: the device and the stream of the last launch.
int fake_hip_last_launch(void** stream);
}
