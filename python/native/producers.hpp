#pragma once

#include <cstdint>

#include <dlpack/dlpack.h>

#include "bindings.hpp"

namespace oncejit::python {

/// How the arrays of one Python type are read. It is worked out once for each type, and kept for good.
struct Producer {
  enum class Kind : std::uint8_t { none, torch, torch_wrapper, cupy, other };

  Kind kind = Kind::none;
  const DLPackExchangeAPI* exchange = nullptr;
  nb::object is_negated;  // PyTorch's `is_neg`: DLPack has no word for that bit
  nb::object to_capsule;  // where there is no `exchange`: takes an array
  nb::object stream_of;   // likewise, and optional: takes a device's index, and gives an address
};

const Producer& producer_of(nb::handle object);

}  // namespace oncejit::python
