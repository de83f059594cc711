#include "arrays.hpp"

#include <oncejit/dlpack.hpp>

#include "producers.hpp"

namespace oncejit::python {
namespace {

[[noreturn]] void refuse_array(nb::handle array, const std::string& problem) {
  refuse("this " + type_name_of(array) + " " + problem);
}

/// PyTorch's messages go on with a C++ stack trace.
[[noreturn]] void refuse_export(nb::handle array, const nb::python_error& error) {
  const std::string cause = nb::str(error.value()).c_str();
  refuse_array(array,
               "is not a plain strided array in memory (" + cause.substr(0, cause.find('\n')) +
                   "); give a dense one with real data, not a sparse, nested, quantized or meta one, or "
                   "one inside vmap");
}

ops::Tensor view_of(nb::handle array, const DLTensor& given) {
  return tensor_from_dlpack(
      given, [&] { return "this " + type_name_of(array); },
      [&] { return std::string(nb::str(nb::getattr(array, "dtype", nb::none())).c_str()); });
}

/// The capsule is left unconsumed, so its own destructor gives the export back.
ops::Tensor view_in_capsule(nb::handle array, nb::handle capsule, bool& read_only) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return view_of(array,
                   static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->dl_tensor);
  }
  const auto* managed =
      static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (managed == nullptr) throw nb::python_error();
  if (managed->version.major != DLPACK_MAJOR_VERSION) refuse_array(array, "does not speak DLPack 1");
  if ((managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0)
    refuse_array(array, "gives only a copy of its memory; convert it to a plain array first");
  read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return view_of(array, managed->dl_tensor);
}

}  // namespace

bool is_array(nb::handle object) { return producer_of(object).kind != Producer::Kind::none; }

ops::Tensor tensor_from(nb::handle array) {
  bool read_only = false;
  return tensor_from(array, read_only);
}

ops::Tensor tensor_from(nb::handle array, bool& read_only) try {
  read_only = false;
  if (array.is_none()) return {};
  const Producer& producer = producer_of(array);
  if (producer.kind == Producer::Kind::none)
    refuse_array(array, "is not an array; give a PyTorch, CuPy or NumPy one, or another that has __dlpack__");
  if (producer.kind == Producer::Kind::torch_wrapper) {
    refuse_array(array,
                 "is a tensor subclass without plain memory of its own; give the tensor that it wraps, "
                 "such as a DTensor's to_local()");
  }
  if (producer.kind == Producer::Kind::torch && producer.is_negated(array).is(Py_True))
    refuse_array(array,
                 "is a lazily negated view, whose memory has the other sign; call resolve_neg() on it");

  if (producer.exchange == nullptr) return view_in_capsule(array, producer.to_capsule(array), read_only);
  DLTensor given;
  if (producer.exchange->dltensor_from_py_object_no_sync(array.ptr(), &given) != 0) throw nb::python_error();
  return view_of(array, given);
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  refuse_export(array, error);
}

Stream current_stream(nb::handle array, const Device& device) {
  if (device.platform == Platform::host) return nullptr;
  const Producer& producer = producer_of(array);
  Stream stream = nullptr;
  if (producer.exchange != nullptr) {
    const DLDeviceType type = device.platform == Platform::hip ? kDLROCM : kDLCUDA;
    if (producer.exchange->current_work_stream(type, device.index, &stream) != 0) throw nb::python_error();
  } else if (producer.stream_of.is_valid()) {
    stream = reinterpret_cast<Stream>(nb::cast<std::uintptr_t>(producer.stream_of(device.index)));
  }
  return stream;
}

}  // namespace oncejit::python
