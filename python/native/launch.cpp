#include "launch.hpp"

#include <memory_resource>
#include <vector>

#include "arrays.hpp"
#include "scalars.hpp"

namespace oncejit::python {
namespace {

std::string describe_device(const Device& device) {
  if (device.platform == Platform::host) return "the CPU";
  return (device.platform == Platform::hip ? "AMD GPU " : "GPU ") + std::to_string(device.index);
}

/// Turns arrays into pointers, and has them agree on the launch's device and stream.
class ArrayArguments {
 public:
  ArrayArguments(Launch& launch, bool on_current_stream, bool strided)
      : launch_(launch), on_current_stream_(on_current_stream), strided_(strided) {}

  Argument take(nb::handle array) {
    bool read_only = false;
    const ops::Tensor tensor = tensor_from(array, read_only);
    if (!strided_ && !ops::is_dense(tensor)) {
      refuse("this " + to_string(tensor) +
             " is not contiguous, and a kernel gets only its address; give a "
             "contiguous copy, or pass its strides too and launch with strided=True");
    }
    agree_on_device(tensor.device);
    if (on_current_stream_ && !array.type().is(stream_source_)) agree_on_stream(array);
    return {{.pointer = true,
             .read_only = read_only,
             .dtype = tensor.dtype,
             .size = static_cast<std::uint32_t>(size_of(tensor.dtype))},
            tensor.data};
  }

 private:
  void agree_on_device(const Device& device) {
    const Device& chosen = launch_.device;
    if (chosen.platform ? chosen != device
                        : chosen.index != Device::current && chosen.index != device.index) {
      refuse("it is on " + describe_device(device) + ", and the launch is on " + describe_device(chosen) +
             "; put all arrays on one device");
    }
    launch_.device = device;
  }

  void agree_on_stream(nb::handle array) {
    Stream stream = current_stream(array, launch_.device);
    if (stream_source_.is_valid() && stream != launch_.stream)
      refuse("its library's current stream is not that of the arrays before it; choose one with stream=");
    launch_.stream = stream;
    stream_source_ = array.type();
  }

  Launch& launch_;
  bool on_current_stream_;
  bool strided_;
  nb::handle stream_source_;  // the type of the last array that was asked
};

}  // namespace

Dim3 extent_from(const char* what, nb::handle given) {
  std::array<std::int64_t, 3> sides{1, 1, 1};
  bool valid = false;
  if (PyTuple_Check(given.ptr()) || PyList_Check(given.ptr())) {
    const std::size_t count = nb::len(given);
    valid = count >= 1 && count <= sides.size();
    for (std::size_t i = 0; valid && i < count; ++i) valid = nb::try_cast(given[i], sides[i]);
  } else {
    valid = nb::try_cast(given, sides[0]);
  }
  if (!valid) {
    refuse(std::string("the ") + what + " is " + nb::repr(given).c_str() +
           "; give an integer, or a tuple of up to three");
  }
  return {sides[0], sides[1], sides[2]};
}

Stream stream_from(nb::handle given) {
  if (given.is_none()) return nullptr;
  nb::object address = nb::borrow(given);
  if (!PyLong_Check(given.ptr())) {
    if (nb::hasattr(given, "__cuda_stream__")) {
      address = given.attr("__cuda_stream__")()[1];
    } else {
      address = nb::getattr(given, nb::hasattr(given, "cuda_stream") ? "cuda_stream" : "ptr", nb::none());
    }
  }
  std::uintptr_t handle = 0;
  if (PyBool_Check(address.ptr()) || !nb::try_cast(address, handle)) {
    refuse(std::string("the stream is ") + nb::repr(given).c_str() +
           "; give a torch.cuda.Stream, a cupy.cuda.Stream or a stream's address");
  }
  return reinterpret_cast<Stream>(handle);
}

void launch_kernel(const Kernel& kernel, Launch launch, const nb::args& given, nb::handle stream,
                   bool strided) {
  alignas(Argument) std::array<std::byte, 2048> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<Argument> arguments(&memory);
  arguments.reserve(given.size());

  launch.stream = stream_from(stream);
  ArrayArguments arrays(launch, stream.is_none(), strided);
  try {
    for (const nb::handle each : given) {
      if (const std::optional<Argument> number = builtin_argument(each)) {
        arguments.push_back(*number);
      } else {
        arguments.push_back(is_array(each) ? arrays.take(each) : buffer_argument(each, memory));
      }
    }
  } catch (const Error& error) {
    throw Error(error.code(), "argument " + std::to_string(arguments.size() + 1) + ": " + error.what());
  }
  kernel.launch_with(launch, arguments);
}

}  // namespace oncejit::python
