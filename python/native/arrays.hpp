// Arrays of PyTorch, CuPy, NumPy and any other DLPack producer, as the library's views. All of it needs the
// GIL.
#pragma once

#include <oncejit/ops/tensor.hpp>

#include "bindings.hpp"

namespace oncejit::python {

/// Whether the object's type offers DLPack.
bool is_array(nb::handle object);

/// A view of the array's own memory, never of a copy, so it is good for as long as the caller holds the
/// array. None gives no tensor. Whatever is not a plain strided array is an `Errc::invalid_argument`.
ops::Tensor tensor_from(nb::handle array);
/// The same, and tells whether the array's owner forbids writing.
ops::Tensor tensor_from(nb::handle array, bool& read_only);

/// The stream on which the array's library now queues work for `device`.
Stream current_stream(nb::handle array, const Device& device);

}  // namespace oncejit::python
