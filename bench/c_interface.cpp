// What the C interface adds to a call. The two take turns, so any driver will do, the tests' double too.
#include <array>

#include <oncejit/dlpack.hpp>
#include <oncejit/oncejit.h>
#include <oncejit/ops/rope.hpp>

#include "gpu.hpp"

namespace bench {
namespace {

oncejit_engine* c_engine() {
  static oncejit_engine* const shared = [] {
    const oncejit_options options{.size = sizeof options, .cache_dir = "", .emulate = ONCEJIT_OFF};
    oncejit_engine* made = nullptr;
    check(oncejit_engine_create(&options, &made, nullptr), "oncejit_engine_create");
    return made;
  }();
  return shared;
}

bool has_driver(benchmark::State& state) {
  const bool present = !engine().devices().empty();
  if (!present) state.SkipWithError("needs a GPU, or build/fake_cuda in LD_LIBRARY_PATH");
  return present;
}

template <class InC, class InCpp>
void time_beside_cpp(benchmark::State& state, const InC& in_c, const InCpp& in_cpp) {
  constexpr int calls = 200;
  const auto time = [&](const auto& call) {
    engine().synchronize();
    return seconds_for([&] {
             for (int each = 0; each < calls; ++each) call();
           }) /
           calls;
  };
  std::vector<double> cpp_times;
  std::vector<double> extra;
  time(in_c);
  time(in_cpp);
  for ([[maybe_unused]] const auto each : state) {
    cpp_times.push_back(time(in_cpp));
    const double seconds = time(in_c);
    extra.push_back(seconds - cpp_times.back());
    state.SetIterationTime(seconds);
  }
  engine().synchronize();
  state.counters["cpp_ns"] = median(cpp_times) * 1e9;
  state.counters["extra_ns"] = median(extra) * 1e9;
}

void c_launch(benchmark::State& state) {
  if (!has_driver(state)) return;
  const bool with_look_up = state.range(0) != 0;
  const oncejit::Buffer buffer = engine().upload(std::vector<float>(128));
  auto* const data = static_cast<float*>(buffer.data());
  const oncejit::Template scale = engine().load_source("scale", scale_source);
  oncejit_template* c_scale = nullptr;
  check(oncejit_load_source(c_engine(), "scale", scale_source, nullptr, &c_scale, nullptr),
        "oncejit_load_source");

  oncejit_kernel c_kernel{};
  const auto in_c = [&] {
    if (with_look_up || c_kernel.opaque[0] == 0) {
      const std::array<oncejit_setting, 2> settings{{{"head_dim", nullptr, 128}, {"negate", "false"}}};
      check(oncejit_specialize(c_scale, settings.data(), settings.size(), &c_kernel, nullptr),
            "oncejit_specialize");
    }
    // NOLINTNEXTLINE(*-invalid-enum-*): a device of zeros is the current one
    const oncejit_launch_options launch{sizeof launch, {1, 1, 1}, {256, 1, 1}};
    const oncejit_argument pointer{
        .kind = ONCEJIT_POINTER, .dtype = to_dlpack(oncejit::f32), .address = data};
    const std::array<oncejit_argument, 4> arguments{
        {pointer, pointer, {.kind = ONCEJIT_REAL, .real = 1}, {.kind = ONCEJIT_INTEGER, .integer = 1}}};
    check(oncejit_launch(c_kernel, &launch, arguments.data(), arguments.size(), nullptr), "oncejit_launch");
  };
  std::optional<oncejit::Kernel> kernel;
  time_beside_cpp(state, in_c, [&] {
    if (with_look_up || !kernel) kernel = scale.specialize({{"head_dim", 128}, {"negate", false}});
    kernel->launch({.grid = 1, .block = 256}, data, data, 1.0F, 1);
  });
}

void c_rope_call(benchmark::State& state) {
  if (!has_driver(state)) return;
  const oncejit::Buffer buffer = engine().upload(std::vector<float>(8192));
  const oncejit::Device device(engine().device().target.platform(), 0);
  const oncejit::ops::Tensor heads(buffer.data(), oncejit::bf16, {1, 42, 1, 128}, {}, device);
  oncejit::ops::Tensor table(heads.sliced(1, 40, 1).data, oncejit::bf16, {1, 128}, {}, device);
  auto q = heads.sliced(1, 0, 32);
  auto k = heads.sliced(1, 32, 8);
  const DLDevice place = to_dlpack(*device.platform, 0);
  const DLTensor c_q = oncejit::to_dlpack(q, place);
  const DLTensor c_k = oncejit::to_dlpack(k, place);
  const DLTensor c_table = oncejit::to_dlpack(table, place);
  const oncejit::ops::Rope rope(engine());
  time_beside_cpp(
      state,
      [&] {
        const oncejit_rope_arguments arguments{sizeof arguments, &c_q, &c_k, &c_table, &c_table, &c_q, &c_k};
        check(oncejit_rope_forward(c_engine(), &arguments, nullptr), "oncejit_rope_forward");
      },
      [&] { rope.forward({.q = q, .k = k, .cos = table, .sin = table, .q_out = q, .k_out = k}); });
}

BENCHMARK(c_launch)->ArgName("look_up")->Arg(0)->Arg(1)->Iterations(300)->UseManualTime();
BENCHMARK(c_rope_call)->Iterations(300)->UseManualTime();

}  // namespace
}  // namespace bench
