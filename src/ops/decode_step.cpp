#include <oncejit/ops/decode_step.hpp>

#include "decode_step_arguments.hpp"
#include "ops/indices.hpp"
#include "ops/paged_cache.hpp"
#include "ops/rope_tables.hpp"

namespace oncejit::ops {
namespace {

constexpr Checks step_checks("decode_step");
constexpr std::int64_t columns = portable::decode_step_columns;

void check_shapes(const DecodeStepArguments& given) {
  const Tensor& q = given.q;
  check_paged(step_checks, q, given.cache);
  if (q.shape[0] > most_indices)
    step_checks.refuse("q is {}, but a call takes fewer than 2^31 tokens; split it", to_string(q));
  const Tensor keys(nullptr, q.dtype, {q.shape[0], given.cache.k.shape[2], q.shape[2]});
  step_checks.alike({"k", given.k}, {"q with the cache's heads", keys});
  step_checks.alike({"v", given.v}, {"k", given.k});
  step_checks.alike({"q_out", given.q_out}, {"q", q});
  step_checks.optional_floats({"q_weight", given.q_weight}, q.shape[2]);
  step_checks.optional_floats({"k_weight", given.k_weight}, q.shape[2]);
  if (given.cos.rank != 2) step_checks.refuse("cos is {}, but must be [rows, width]", to_string(given.cos));
  check_integers(step_checks, {"positions", given.positions}, q.shape[0]);
  check_integers(step_checks, {"slots", given.slots}, q.shape[0]);
  step_checks.eps(given.eps);
}

Device check_memory(const DecodeStepArguments& given) {
  const Named q{"q", given.q};
  const Named k{"k", given.k};
  const Named v{"v", given.v};
  const Named q_weight{"q_weight", given.q_weight};
  const Named k_weight{"k_weight", given.k_weight};
  const Named cos{"cos", given.cos};
  const Named sin{"sin", given.sin};
  const Named positions{"positions", given.positions};
  const Named slots{"slots", given.slots};
  const Named keys{"k_cache", given.cache.k};
  const Named values{"v_cache", given.cache.v};
  const Named k_scale{"k_scale", given.cache.k_scale};
  const Named v_scale{"v_scale", given.cache.v_scale};
  const Named q_out{"q_out", given.q_out};
  const Device device = step_checks.common_device(
      {q, k, v, q_weight, k_weight, cos, sin, positions, slots, keys, values, k_scale, v_scale, q_out});
  const auto read = {k, v, q_weight, k_weight, cos, sin, positions, slots, k_scale, v_scale};
  for (const Named& output : {q_out, keys, values}) step_checks.writable(output, {}, read);
  step_checks.writable(q_out, {q}, {keys, values});
  step_checks.writable(keys, {}, {q, values});
  step_checks.writable(values, {}, {q});
  return device;
}

bool takes_vector_path(const DecodeStepArguments& given, std::int64_t rotary_dim) {
  const auto tensors = {&given.q,   &given.k,   &given.v,       &given.q_weight, &given.k_weight,
                        &given.cos, &given.sin, &given.cache.k, &given.cache.v,  &given.q_out};
  return !given.interleaved && given.q.shape[2] % columns == 0 && rotary_dim % (2 * columns) == 0 &&
         std::ranges::all_of(tensors, [](const Tensor* tensor) { return allows_vectors(*tensor, columns); });
}

}  // namespace

Kernel DecodeStep::kernel(DType dtype, DType cache_dtype) const {
  return template_.specialize({{"T", dtype}, {"Cache", cache_value(dtype, cache_dtype)}});
}

void DecodeStep::forward(const DecodeStepArguments& arguments) const {
  check_shapes(arguments);
  const auto& [q, cos] = std::tie(arguments.q, arguments.cos);
  const std::int64_t rotary_dim =
      rotary_width(step_checks, cos, arguments.sin, q.shape[2], arguments.rotary_dim);
  const Device device = check_memory(arguments);

  const std::int64_t kv_heads = arguments.k.shape[1];
  const std::int64_t all_heads = q.shape[1] + (2 * kv_heads);
  const auto lane_shift =
      static_cast<std::uint32_t>(std::bit_width(narrow(divide_up(q.shape[2], columns) - 1)));
  portable::DecodeStepArguments packed{
      .inputs = {heads_of(q), heads_of(arguments.k), heads_of(arguments.v)},
      .weights = {floats_of(arguments.q_weight), floats_of(arguments.k_weight), {}},
      .q_out = heads_of(arguments.q_out),
      .cos = floats_of(cos),
      .sin = floats_of(arguments.sin),
      .positions = integers_of(arguments.positions),
      .slots = integers_of(arguments.slots),
      .cache = cache_of(arguments.cache),
      .all_heads = divisor_of(all_heads),
      .heads = narrow(q.shape[1]),
      .kv_heads = narrow(kv_heads),
      .head_dim = narrow(q.shape[2]),
      .rotary_dim = narrow(rotary_dim),
      .table_rows = narrow(std::min(cos.shape[0], most_indices)),
      .lane_shift = lane_shift,
      .eps = arguments.eps,
      .inverse_width = 1 / static_cast<float>(q.shape[2]),
      .weight_offset = arguments.rounding == Rounding::gemma ? 1.0F : 0.0F,
      .round_before_weight = arguments.rounding == Rounding::llama,
      .interleaved = arguments.interleaved,
      .half_tables = rotary_dim != cos.shape[1],
      .vectorized = takes_vector_path(arguments, rotary_dim)};

  const Kernel chosen = kernel(q.dtype, arguments.cache.k.dtype);
  launch_in_parts(q.shape[0], all_heads << lane_shift, [&](std::uint32_t first_token, std::uint32_t threads) {
    packed.first_token = first_token;
    packed.threads = threads;
    chosen.launch({.grid = divide_up(threads, portable::decode_step_threads),
                   .block = portable::decode_step_threads,
                   .stream = arguments.stream,
                   .device = device,
                   .overlap = true},
                  packed);
  });
}

}  // namespace oncejit::ops
