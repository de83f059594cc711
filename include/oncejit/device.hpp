#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <oncejit/argument.hpp>
#include <oncejit/target.hpp>

namespace oncejit {

/// Names a device. The default is the stream's device, else the thread's current one, else the first.
struct Device {
  static constexpr int current = -1;

  constexpr Device(int number = current) : index(number) {}
  constexpr Device(Platform kind, int number) : platform(kind), index(number) {}
  bool operator==(const Device&) const = default;

  std::optional<Platform> platform;  // by default the vendor whose GPUs the machine has, or the emulator
  int index;
};

/// A `CUstream`, `cudaStream_t` or `hipStream_t`. Null is the device's default stream.
using Stream = void*;

struct DeviceInfo {
  int index = 0;
  std::string name;
  Target target;
  int warp_size = 0;
  int multiprocessors = 0;
  std::size_t max_shared_bytes = 0;  // for one block, static and dynamic together
  std::string features;              // what an AMD GPU adds to its architecture's name: `sramecc+:xnack-`
};

/// How long the device takes for what `work` queues on the stream, and waits for that. An AMD GPU is timed
/// with events, any other device by the host's clock, so queue a millisecond of work or more.
ONCEJIT_API std::chrono::nanoseconds time_on(const DeviceInfo& device, Stream stream,
                                             const std::function<void()>& work);

struct Dim3 {
  constexpr Dim3() = default;
  template <std::integral X, std::integral Y = int, std::integral Z = int>
  constexpr Dim3(X in_x, Y in_y = 1, Z in_z = 1)
      : x(static_cast<std::int64_t>(in_x)),
        y(static_cast<std::int64_t>(in_y)),
        z(static_cast<std::int64_t>(in_z)) {}
  bool operator==(const Dim3&) const = default;

  std::int64_t x = 1;
  std::int64_t y = 1;
  std::int64_t z = 1;
};

/// Where and how a kernel runs. Nothing here reaches the compiler.
struct Launch {
  Dim3 grid;  // an empty grid runs nothing
  Dim3 block;
  std::size_t shared_bytes = 0;  // dynamic shared memory; more than 48 KiB is opted into automatically
  Stream stream = nullptr;
  Device device;
  Dim3 cluster;              // blocks in a thread block cluster (sm_90 and later; not on AMD)
  bool cooperative = false;  // all blocks are resident together, so the grid may synchronize
  bool overlap = false;      // programmatic dependent launch: may start before the previous kernel ends
};

namespace jit {
class Context;
}

/// Device memory, for programs that have no allocator of their own. `Engine::allocate` makes it.
class ONCEJIT_API Buffer {
 public:
  Buffer(jit::Context& context, DType dtype, std::size_t count);

  [[nodiscard]] void* data() const { return memory_.get(); }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] std::size_t size_bytes() const { return count_ * size_of(dtype_); }

  /// Copy the whole buffer. Both wait for the device's earlier work, and for the copy.
  void write(std::span<const std::byte> bytes);
  void read(std::span<std::byte> bytes) const;
  /// The same for the part that starts at element `first`.
  void write_at(std::size_t first, std::span<const std::byte> bytes);
  void read_at(std::size_t first, std::span<std::byte> bytes) const;

  template <class T>
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_bytes() / sizeof(T));
    read(std::as_writable_bytes(std::span(values)));
    return values;
  }

  operator Argument() const {
    return {{.pointer = true, .dtype = dtype_, .size = static_cast<std::uint32_t>(size_of(dtype_))}, data()};
  }

 private:
  struct Release {
    jit::Context* context;
    void operator()(void* memory) const noexcept;
  };
  std::unique_ptr<void, Release> memory_;
  DType dtype_;
  std::size_t count_;
};

}  // namespace oncejit
