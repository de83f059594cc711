#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include <oncejit/kernel.hpp>

#include "base/append_only_map.hpp"
#include "base/fork.hpp"
#include "jit/devices/runtime.hpp"

namespace oncejit::jit {

/// A binary that is loaded in one context.
struct Module {
  std::vector<EntryPoint> entry_points;
  std::vector<std::unique_ptr<Function>> functions;
};

/// What a `Kernel` points to: one choice of parameter values, and its module in each context that has run it.
class Specialization {
 public:
  Specialization(LoadedTemplate& owner, Settings settings, std::vector<Value> values)
      : owner_(owner), settings_(std::move(settings)), values_(std::move(values)) {}

  [[nodiscard]] LoadedTemplate& owner() const { return owner_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const std::vector<Value>& values() const { return values_; }

  /// Null until `load` has run for this context.
  [[nodiscard]] const Module* module_in(const Context& context) const {
    return modules_.find(reinterpret_cast<std::uintptr_t>(&context));
  }
  const Module& load(Context& context, const Binary& binary);

  /// What `specialize` gives in place of this one, where the tunable parameters were left out. Null until
  /// that has been settled.
  [[nodiscard]] Specialization* choice() const { return choice_.load(std::memory_order_acquire); }
  void choose(Specialization& variant) { choice_.store(&variant, std::memory_order_release); }
  /// Keeps another thread's earlier choice, and gives the one in force.
  Specialization& choose_once(Specialization& variant) {
    Specialization* earlier = nullptr;
    return choice_.compare_exchange_strong(earlier, &variant) ? variant : *earlier;
  }

 private:
  LoadedTemplate& owner_;
  std::atomic<Specialization*> choice_{nullptr};
  Settings settings_;
  std::vector<Value> values_;
  base::AppendOnlyMap<const Module> modules_;
};

}  // namespace oncejit::jit
