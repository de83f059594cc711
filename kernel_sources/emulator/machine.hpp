// What an emulated module and the library share. Bundles carry modules between releases, so a change to a
// layout here needs a new name for `oncejit_machine_v1`.
#pragma once

namespace oncejit_emulator {

using Bits = unsigned long long;

constexpr unsigned most_shared_bytes = 227 * 1024;
constexpr unsigned shared_margin_bytes = 1024;  // watched for writes past the dynamic shared memory
constexpr unsigned shared_anchor_bytes = 64;

struct Index {
  unsigned x, y, z;
};

/// Why a thread stops. It lives on that thread's stack until the thread goes on.
struct Stop {
  enum Kind : unsigned { barrier, shuffle, vote, failure } kind;
  unsigned source;  // shuffle: the lane to read; failure: the line
  Bits lanes;       // shuffle, vote: who takes part
  Bits value;       // what the thread gives
  Bits result;      // barrier: how many gave a true value; shuffle: the source's value; vote: who gave one
  const char* problem;
  const char* detail;
  const char* file;
};

struct Machine {
  Index thread_index, block_index, block_size, grid_size;
  unsigned lane;
  void (*stop)(Stop*);  // set by the library
  /// Static shared memory is the module's thread-local storage. This gives an address inside it.
  void* (*static_shared)();
  unsigned char* dynamic_shared;
};

}  // namespace oncejit_emulator
