// What stands behind the C interface's handles.
#pragma once

#include <atomic>
#include <bit>
#include <memory>
#include <tuple>

#include <oncejit/ops/cross_entropy.hpp>
#include <oncejit/ops/decode_step.hpp>
#include <oncejit/ops/gated.hpp>
#include <oncejit/ops/rope.hpp>

#include "c/boundary.hpp"

namespace oncejit::c {

/// An operation whose template is read on first use. It takes no lock: of threads that race, one wins.
template <class Operation>
class OnFirstUse {
 public:
  ~OnFirstUse() { delete made_.load(); }

  const Operation& get(Engine& engine) {
    const Operation* known = made_.load(std::memory_order_acquire);
    if (known != nullptr) return *known;
    auto fresh = std::make_unique<Operation>(engine);
    return made_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

 private:
  std::atomic<const Operation*> made_{nullptr};
};

template <class... Operations>
using OperationSet = std::tuple<OnFirstUse<Operations>...>;

}  // namespace oncejit::c

struct oncejit_engine {
  explicit oncejit_engine(const oncejit::Options& options) : engine(options) {}

  oncejit::Engine engine;
  oncejit::c::OperationSet<oncejit::ops::Rope, oncejit::ops::RmsNorm, oncejit::ops::Gated,
                           oncejit::ops::CrossEntropy, oncejit::ops::LinearCrossEntropy,
                           oncejit::ops::PagedAttention, oncejit::ops::DecodeStep>
      operations;
};

namespace oncejit::c {

inline Engine& engine_of(oncejit_engine* handle) { return required(handle, "engine").engine; }

template <class Operation>
const Operation& operation_of(oncejit_engine* handle) {
  Engine& engine = engine_of(handle);
  return std::get<OnFirstUse<Operation>>(handle->operations).get(engine);
}

// Templates and kernels are plain handles in C++ too. C gets their bits, so that a look-up allocates nothing.
inline oncejit_template* handle_of(Template loaded) { return std::bit_cast<oncejit_template*>(loaded); }
inline oncejit_kernel handle_of(Kernel kernel) { return std::bit_cast<oncejit_kernel>(kernel); }

inline Template template_of(oncejit_template* handle) {
  if (handle == nullptr) refuse_null("the template");
  return std::bit_cast<Template>(handle);
}

inline Kernel kernel_of(oncejit_kernel handle) {
  if (handle.opaque[0] == 0) refuse_null("the kernel");
  return std::bit_cast<Kernel>(handle);
}

}  // namespace oncejit::c
