#include "producers.hpp"

#include <unordered_map>

namespace oncejit::python {
namespace {

/// None unless the module has been imported: where it has not, no object can be of its types.
nb::object imported(const char* module, const char* name) {
  return nb::getattr(nb::module_::import_("sys").attr("modules").attr("get")(module), name, nb::none());
}

bool derives_from(nb::handle type, nb::handle base) {
  return !base.is_none() && PyObject_IsSubclass(type.ptr(), base.ptr()) == 1;
}

const DLPackExchangeAPI* exchange_api_of(nb::handle type) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

Producer study(nb::handle type) {
  Producer producer{.exchange = exchange_api_of(type)};
  if (producer.exchange == nullptr && !nb::hasattr(type, "__dlpack__")) return producer;

  if (derives_from(type, imported("numpy", "generic"))) return {};  // a scalar, though it may offer DLPack

  const nb::module_ adapters = nb::module_::import_("oncejit._dlpack");
  if (const nb::object tensor = imported("torch", "Tensor"); derives_from(type, tensor)) {
    // A subclass that takes over dispatch has no memory, or gives its memory another meaning.
    const bool plain = type.attr("__torch_dispatch__").is(tensor.attr("__torch_dispatch__"));
    producer.kind = plain ? Producer::Kind::torch : Producer::Kind::torch_wrapper;
    producer.is_negated = tensor.attr("is_neg");
    // `__dlpack__` would refuse a tensor that requires grad or is not on the current device.
    producer.to_capsule = imported("torch.utils.dlpack", "to_dlpack");
    producer.stream_of = adapters.attr("torch_stream");
  } else if (derives_from(type, imported("cupy", "ndarray"))) {
    producer.kind = Producer::Kind::cupy;
    producer.to_capsule = adapters.attr("cupy_capsule");
    producer.stream_of = adapters.attr("cupy_stream");
  } else {
    producer.kind = Producer::Kind::other;
    producer.to_capsule = adapters.attr("capsule");
  }
  return producer;
}

}  // namespace

const Producer& producer_of(nb::handle object) {
  // The GIL guards these. The map owns its types, so that no address is used again, and outlives Python.
  static auto& known = *new std::unordered_map<PyObject*, Producer>;
  static const std::pair<PyObject* const, Producer>* latest = nullptr;

  const nb::handle type = object.type();
  if (latest != nullptr && latest->first == type.ptr()) return latest->second;
  auto place = known.find(type.ptr());
  if (place == known.end()) place = known.emplace(type.inc_ref().ptr(), study(type)).first;
  latest = &*place;
  return place->second;
}

}  // namespace oncejit::python
