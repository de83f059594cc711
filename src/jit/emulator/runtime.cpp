// The emulator as a device: its memory is the process's, and a launch runs before it returns.
#include "jit/devices/runtime.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/fork.hpp"
#include "base/text.hpp"
#include "jit/emulator/scheduler.hpp"

namespace oncejit::jit::emulator {
namespace {

constexpr int poison = 0xff;  // a NaN in every floating-point type

struct Processor {
  base::Mutex mutex;  // guards `fibers` and every module's machine and shared memory: launches take turns
  Fibers fibers;
};

Processor& the_processor() {
  const base::NoFork no_fork;  // a child must not inherit a half-made static
  static auto* processor = new Processor;
  return *processor;
}

Index index_of(const Dim3& size) {
  return {static_cast<unsigned>(size.x), static_cast<unsigned>(size.y), static_cast<unsigned>(size.z)};
}

class EmulatedFunction final : public Function {
 public:
  EmulatedFunction(const DeviceInfo& device, const Module& module, const Binary& binary,
                   const EntryPoint& entry)
      : device_(device), module_(module), entry_(module.entry(entry.symbol)), name_(entry.name) {
    // Among several entry points there is no telling whose variables are whose.
    if (binary.entry_points.size() == 1) {
      static_bytes_ = module.static_shared().size() - oncejit_emulator::shared_anchor_bytes;
    }
  }

  void launch(const Launch& launch, void** parameters) override {
    check(launch);
    Processor& processor = the_processor();
    const std::lock_guard lock(processor.mutex);
    Machine& machine = module_.machine();
    const Index grid = machine.grid_size = index_of(launch.grid);
    machine.block_size = index_of(launch.block);
    Scheduler scheduler(name_, processor.fibers, machine, entry_, parameters, device_.warp_size);
    for (unsigned z = 0; z < grid.z; ++z) {
      for (unsigned y = 0; y < grid.y; ++y) {
        for (unsigned x = 0; x < grid.x; ++x) {
          machine.block_index = {x, y, z};
          run_block(scheduler, launch.shared_bytes);
        }
      }
    }
  }

 private:
  void check(const Launch& launch) const {
    if (launch.cooperative || launch.cluster != Dim3()) {
      base::fail(Errc::device,
                 "{}: the emulator runs one block at a time, so it has no {}; run this on a GPU", name_,
                 launch.cooperative ? "cooperative launch" : "clusters");
    }
    if (const auto threads = launch.block.x * launch.block.y * launch.block.z; threads > 1024) {
      base::fail(Errc::device, "{}: the block {} has {} threads, and the limit is 1024", name_,
                 to_string(index_of(launch.block)), threads);
    }
    const std::size_t limit = device_.max_shared_bytes;
    if (static_bytes_ > limit || launch.shared_bytes > limit - static_bytes_) {
      base::fail(
          Errc::device,
          "{}: a block asks for {} bytes of dynamic shared memory and {} of static, and the limit on {} "
          "is {} in all",
          name_, launch.shared_bytes, static_bytes_, device_.target.name(), limit);
    }
  }

  void run_block(Scheduler& scheduler, std::size_t dynamic_bytes) const {
    using oncejit_emulator::shared_margin_bytes;
    const Machine& machine = module_.machine();
    const auto variables = module_.static_shared();
    std::memset(variables.data(), poison, variables.size());
    std::memset(machine.dynamic_shared, poison, dynamic_bytes + shared_margin_bytes);
    scheduler.run_block();
    const unsigned char* margin = machine.dynamic_shared + dynamic_bytes;
    if (margin[0] != poison || std::memcmp(margin, margin + 1, shared_margin_bytes - 1) != 0) {
      base::fail(Errc::device,
                 "{}: block {} wrote past its {} bytes of dynamic shared memory; raise shared_bytes", name_,
                 to_string(machine.block_index), dynamic_bytes);
    }
  }

  const DeviceInfo& device_;
  Module module_;
  Entry entry_;
  std::string name_;
  std::size_t static_bytes_ = 0;
};

class Emulator final : public Runtime, public Context {
 public:
  // The shared memory is that of an H100 at 32 lanes, and of an MI300 at 64.
  explicit Emulator(int warp_size)
      : Context({.name = "emulator",
                 .target = Target(base::format("emu{}", warp_size)),
                 .warp_size = warp_size,
                 .multiprocessors = 4,
                 .max_shared_bytes = warp_size == 32 ? oncejit_emulator::most_shared_bytes : 64 * 1024}) {}

  std::vector<DeviceInfo> devices() override { return {info()}; }

  Context& context(int device, Stream /*stream*/) override {
    if (device != Device::current && device != 0) {
      base::fail(Errc::invalid_argument, "there is no device {}: the emulator has only device 0", device);
    }
    return *this;
  }

  std::vector<std::unique_ptr<Function>> load(const Binary& binary) override {
    const Module module(binary.code);
    std::vector<std::unique_ptr<Function>> functions;
    functions.reserve(binary.entry_points.size());
    for (const auto& entry : binary.entry_points) {
      functions.push_back(std::make_unique<EmulatedFunction>(info(), module, binary, entry));
    }
    return functions;
  }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    if (::posix_memalign(&memory, 256, std::max<std::size_t>(bytes, 1)) != 0) {
      base::fail(Errc::device, "the emulator is out of memory: it cannot allocate {} bytes", bytes);
    }
    return std::memset(memory, poison, bytes);
  }

  void release(void* memory) noexcept override { std::free(memory); }

  void write(void* memory, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(the_processor().mutex);
    std::ranges::copy(bytes, static_cast<std::byte*>(memory));
  }

  void read(const void* memory, std::span<std::byte> bytes) override {
    const std::lock_guard lock(the_processor().mutex);
    std::copy_n(static_cast<const std::byte*>(memory), bytes.size(), bytes.data());
  }

  void synchronize(Stream /*stream*/) override { const std::lock_guard lock(the_processor().mutex); }
};

}  // namespace
}  // namespace oncejit::jit::emulator

oncejit::jit::Runtime& oncejit::jit::emulator_runtime(int warp_size) {
  if (warp_size != 32 && warp_size != 64) {
    base::fail(Errc::invalid_argument, "the emulator has warps of 32 or 64 lanes, not {}", warp_size);
  }
  const base::NoFork no_fork;  // a child must not inherit a half-made static
  static auto* narrow = new emulator::Emulator(32);
  static auto* wide = new emulator::Emulator(64);
  return warp_size == 32 ? *narrow : *wide;
}
