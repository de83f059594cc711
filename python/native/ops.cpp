// The built-in operations on arrays that the caller has allocated. oncejit.torch is their public face.
#include <nanobind/stl/optional.h>

#include <oncejit/ops/rope.hpp>

#include "arrays.hpp"
#include "engine.hpp"

namespace oncejit::python {
namespace {

using nb::handle;

void rope(handle q, handle k, handle cos, handle sin, handle positions, bool interleaved,
          std::optional<std::int64_t> rotary_dim, bool backward, handle q_out, handle k_out) {
  ops::RopeArguments arguments{.q = tensor_from(q),
                               .k = tensor_from(k),
                               .cos = tensor_from(cos),
                               .sin = tensor_from(sin),
                               .q_out = tensor_from(q_out),
                               .k_out = tensor_from(k_out),
                               .positions = tensor_from(positions),
                               .interleaved = interleaved,
                               .rotary_dim = rotary_dim};
  arguments.stream = current_stream(q, arguments.q.device);
  const auto operation = default_operation<ops::Rope>();
  backward ? operation.backward(arguments) : operation.forward(arguments);
}

/// Takes None for any argument.
template <class... Parameters>
void bind_operation(nb::module_& module, const char* name, void (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
}

}  // namespace

void bind_operations(nb::module_& module) { bind_operation(module, "rope", rope); }

}  // namespace oncejit::python
