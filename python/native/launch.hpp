// From Python's objects to a launch. The library checks the arguments against the kernel's parameters.
#pragma once

#include <oncejit/kernel.hpp>

#include "bindings.hpp"

namespace oncejit::python {

/// An integer, or a sequence of one to three. `what` names it in an error.
Dim3 extent_from(const char* what, nb::handle given);

/// A stream of PyTorch's or CuPy's, an object with `__cuda_stream__`, or an address. None is the default
/// stream.
Stream stream_from(nb::handle given);

/// Gives `launch` the arrays' device and, where `stream` is None, their current stream.
void launch_kernel(const Kernel& kernel, Launch launch, const nb::args& given, nb::handle stream,
                   bool strided);

}  // namespace oncejit::python
