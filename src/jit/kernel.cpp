#include <oncejit/kernel.hpp>

#include "base/text.hpp"
#include "jit/arguments.hpp"
#include "jit/census.hpp"
#include "jit/engine_state.hpp"

namespace oncejit {
namespace {

const jit::Module& fetch_and_load(jit::Specialization& specialization, jit::Context& context) {
  jit::EngineState& engine = specialization.owner().engine();
  const jit::Module* module = nullptr;
  engine.run_blocking([&] {
    const Fetched fetched = engine.fetcher().fetch(specialization, context.info().target);
    module = &specialization.load(context, *fetched.binary);
  });
  return *module;
}

bool within(const Dim3& size, std::int64_t least, const Dim3& most) {
  return size.x >= least && size.y >= least && size.z >= least && size.x <= most.x && size.y <= most.y &&
         size.z <= most.z;
}

/// CUDA's limits hold on every device, so that what runs on the emulator runs on a GPU.
void check_sizes(const Launch& launch, const std::string& kernel) {
  const auto& [grid, block] = std::tie(launch.grid, launch.block);
  if (!within(grid, 0, {0x7fffffff, 65535, 65535})) {
    base::fail(Errc::invalid_argument,
               "{}: the grid is {} x {} x {}, but may be 0 to 2147483647 in x and 0 to 65535 in y and z",
               kernel, grid.x, grid.y, grid.z);
  }
  if (!within(block, 1, {1024, 1024, 64}) || block.x * block.y * block.z > 1024) {
    base::fail(Errc::invalid_argument,
               "{}: the block is {} x {} x {}, but may have 1 to 1024 threads, at most 64 in z", kernel,
               block.x, block.y, block.z);
  }
  if (!within(launch.cluster, 1, {1024, 1024, 1024})) {
    base::fail(Errc::invalid_argument,
               "{}: the cluster is {} x {} x {}; give each side as a small count of blocks", kernel,
               launch.cluster.x, launch.cluster.y, launch.cluster.z);
  }
}

}  // namespace

void Kernel::launch_with(const Launch& launch, std::span<const Argument> arguments) const try {
  jit::LoadedTemplate& owner = specialization_->owner();
  jit::tell_census(*specialization_);
  jit::Context& context = owner.engine().context(launch.device, launch.stream);
  const jit::Module* const hit = specialization_->module_in(context);
  const jit::Module& module = hit != nullptr ? *hit : fetch_and_load(*specialization_, context);
  const EntryPoint& entry = module.entry_points[entry_];
  check_sizes(launch, entry.name);
  jit::PackedArguments packed(entry, arguments);
  if (launch.grid.x == 0 || launch.grid.y == 0 || launch.grid.z == 0) return;
  const auto run = [&] { module.functions[entry_]->launch(launch, packed.pointers()); };
  owner.engine().emulated() ? owner.engine().run_blocking(run) : run();
  hit != nullptr ? owner.counters().count_launch_that_hit() : owner.counters().add({.launches = 1});
} catch (const jit::DriverShutDown&) {
  // The process is exiting under this thread. An exception would turn its exit status into a crash.
  return;
}

void Kernel::prepare(Device device, Stream stream) const try {
  jit::tell_census(*specialization_);
  jit::Context& context = specialization_->owner().engine().context(device, stream);
  if (specialization_->module_in(context) != nullptr) {
    specialization_->owner().counters().count_memory_hit();
  } else {
    fetch_and_load(*specialization_, context);
  }
} catch (const jit::DriverShutDown&) {
  return;
}

bool Kernel::try_prepare(Device device, Stream stream) const try {
  jit::tell_census(*specialization_);
  jit::EngineState& engine = specialization_->owner().engine();
  jit::Context& context = engine.context(device, stream);
  if (specialization_->module_in(context) != nullptr) return true;
  const auto binary = engine.fetcher().fetch_without_waiting(*specialization_, context.info().target);
  if (binary) specialization_->load(context, *binary);
  return binary != nullptr;
} catch (const jit::DriverShutDown&) {
  return false;
}

Fetched Kernel::compile(const Target& target) const {
  return specialization_->owner().engine().fetcher().fetch(*specialization_, target);
}

const DeviceInfo& Kernel::device(Device device, Stream stream) const {
  return Template(specialization_->owner()).device(device, stream);
}

Kernel Kernel::entry(Name name) const {
  return Kernel(*specialization_, specialization_->owner().entry_index(name));
}

const Settings& Kernel::settings() const { return specialization_->settings(); }

std::int64_t Kernel::integer(Name parameter) const {
  const Value& value = specialization_->values()[specialization_->owner().parameter_index(parameter)];
  if (value.kind == Value::Kind::symbol) {
    base::fail(Errc::invalid_argument, "{} is {}, not an integer; read it from settings()", parameter.text,
               value.symbol);
  }
  return static_cast<std::int64_t>(value.bits);
}

}  // namespace oncejit
