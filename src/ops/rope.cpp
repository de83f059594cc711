#include <algorithm>

#include <oncejit/ops/rope.hpp>

#include "ops/indices.hpp"
#include "ops/rope_tables.hpp"
#include "ops/row_layout.hpp"
#include "rope_arguments.hpp"

namespace oncejit::ops {
namespace {

constexpr Checks rope_checks("rope");

/// A thread that takes single pairs spreads the cost of its indices over a few heads, where there is work
/// enough.
std::int64_t general_heads_per_group(const RopeArguments& given) {
  constexpr std::int64_t elements_to_fill_a_gpu = 1 << 19;
  return std::clamp<std::int64_t>(given.q.size() / elements_to_fill_a_gpu, 1, 8);
}

void check_heads(const RopeArguments& given) {
  const auto& [q, k] = std::tie(given.q, given.k);
  if (q.rank != 4) rope_checks.refuse("q is {}, but must be [batch, heads, seq, head_dim]", to_string(q));
  rope_checks.floating({"q", q});
  if (k && (k.rank != 4 || k.dtype != q.dtype || k.shape[0] != q.shape[0] || k.shape[2] != q.shape[2] ||
            k.shape[3] != q.shape[3])) {
    rope_checks.refuse(
        "k is {} and q is {}, but as [batch, heads, seq, head_dim] they may differ only in heads",
        to_string(k), to_string(q));
  }
  if (q.shape[3] % 2 != 0)
    rope_checks.refuse("head_dim is {}, but rotation pairs need an even width", q.shape[3]);
  if (q.shape[0] * q.shape[2] > most_indices || q.shape[1] * q.shape[3] > most_indices / 2 ||
      k.shape[1] * q.shape[3] > most_indices / 2) {
    rope_checks.refuse(
        "q is {} and k is {}, but a call takes fewer than 2^31 tokens of 2^30 elements each; split it",
        to_string(q), to_string(k));
  }
  rope_checks.alike({"q_out", given.q_out}, {"q", q});
  rope_checks.alike({"k_out", given.k_out}, {"k", k});
}

/// Whether the first `rank` dimensions are `[seq]`, `[1, seq]` or `[batch, seq]`.
bool has_a_row_for_each_token(const Tensor& tensor, int rank, const Tensor& q) {
  const bool batch_fits = rank == 1 || (rank == 2 && (tensor.shape[0] == 1 || tensor.shape[0] == q.shape[0]));
  return batch_fits && tensor.shape[rank - 1] == q.shape[2];
}

void check_tables(const RopeArguments& given) {
  const auto& [q, cos, positions] = std::tie(given.q, given.cos, given.positions);
  if (!positions && !has_a_row_for_each_token(cos, cos.rank - 1, q)) {
    rope_checks.refuse(
        "cos is {0}, but for q of {1} it must be [{2}, width], [1, {2}, width] or [{3}, {2}, width]",
        to_string(cos), to_string(q), q.shape[2], q.shape[0]);
  }
  if (positions && cos.rank != 2)
    rope_checks.refuse("cos is {}, but with positions it must be [rows, width]", to_string(cos));
  if (positions && ((positions.dtype != i32 && positions.dtype != i64) ||
                    !has_a_row_for_each_token(positions, positions.rank, q))) {
    rope_checks.refuse(
        "positions is {0}, but for q of {1} it must be i32 or i64, and [{2}], [1, {2}] or [{3}, {2}]",
        to_string(positions), to_string(q), q.shape[2], q.shape[0]);
  }
}

Device check_memory(const RopeArguments& given) {
  const Named q{"q", given.q};
  const Named k{"k", given.k};
  const Named q_out{"q_out", given.q_out};
  const Named k_out{"k_out", given.k_out};
  const Named cos{"cos", given.cos};
  const Named sin{"sin", given.sin};
  const Named positions{"positions", given.positions};
  const Device device = rope_checks.common_device({q, k, cos, sin, q_out, k_out, positions});
  rope_checks.writable(q_out, {q}, {k, k_out, cos, sin, positions});
  rope_checks.writable(k_out, {k}, {q, cos, sin, positions});
  return device;
}

bool takes_vector_path(const RopeArguments& given, std::int64_t rotary_dim, std::int64_t width) {
  const auto aligned = [&](const Tensor& tensor) { return allows_vectors(tensor, width); };
  return ((given.q.shape[3] | rotary_dim) & ((2 * width) - 1)) == 0 &&
         (given.cos.dtype == given.q.dtype || given.cos.dtype == f32) && given.q.strides[3] == 1 &&
         (!given.k || given.k.strides[3] == 1) && aligned(given.q_out) && aligned(given.k_out) &&
         aligned(given.cos) && aligned(given.sin);
}

/// Each of the four is a dimension's number, or negative where the tensor has no such dimension.
portable::RopeRows rows_of(const Tensor& tensor, int batch, int row, int column, int head = -1) {
  return {static_cast<char*>(tensor.data), stride_of(tensor, batch), stride_of(tensor, row),
          stride_of(tensor, column), stride_of(tensor, head)};
}

portable::RopeRows table_of(const Tensor& table) {
  return rows_of(table, table.rank - 3, table.rank - 2, table.rank - 1);
}

portable::RopeOperand operand_of(const Tensor& in, const Tensor& out, std::int64_t heads_per_group) {
  return {rows_of(in, 0, 2, 3, 1), rows_of(out, 0, 2, 3, 1), narrow(in.shape[1]),
          narrow(divide_up(in.shape[1], heads_per_group))};
}

}  // namespace

Kernel Rope::kernel(DType dtype, std::int64_t head_dim, bool interleaved) const {
  const Setting width{"head_dim", template_.allows({"head_dim", head_dim}) ? head_dim : 0};
  std::array<Setting, 5> settings{{{"T", dtype}, {"interleaved", interleaved}, width, width, width}};
  std::size_t count = 3;
  if (tuning_.block_size) settings[count++] = {"block_size", *tuning_.block_size};
  if (tuning_.heads_per_group) settings[count++] = {"heads_per_group", *tuning_.heads_per_group};
  return template_.specialize(std::span(settings).first(count));
}

void Rope::run(const RopeArguments& arguments, bool backward) const {
  check_heads(arguments);
  check_tables(arguments);
  const std::int64_t rotary_dim =
      rotary_width(rope_checks, arguments.cos, arguments.sin, arguments.q.shape[3], arguments.rotary_dim);
  const Device device = check_memory(arguments);

  const auto& [q, cos] = std::tie(arguments.q, arguments.cos);
  const std::int64_t head_dim = q.shape[3];
  const Kernel chosen = kernel(q.dtype, head_dim, arguments.interleaved);
  const auto width = vector_width_of(q.dtype);
  const bool vectorized = takes_vector_path(arguments, rotary_dim, width);
  const std::int64_t heads_per_group =
      vectorized ? chosen.integer("heads_per_group") : general_heads_per_group(arguments);
  const std::int64_t lanes = head_dim / 2 / (vectorized ? width : 1);

  const auto q_operand = operand_of(q, arguments.q_out, heads_per_group);
  const auto k_operand = operand_of(arguments.k, arguments.k_out, heads_per_group);
  const std::int64_t groups = q_operand.groups + k_operand.groups;
  const Tensor& positions = arguments.positions;
  portable::RopeArguments packed{
      .lanes = divisor_of(lanes),
      .groups = divisor_of(groups),
      .seq_len = divisor_of(q.shape[2]),
      .pairs = narrow(head_dim / 2),
      .rotated_pairs = narrow(rotary_dim / 2),
      .table_rows = narrow(std::min(cos.shape[0], most_indices)),
      .table_type = float_type_of(cos.dtype),
      .vectorized = vectorized,
      .inputs_aligned = allows_vectors(q, width) && allows_vectors(arguments.k, width),
      .backward = backward,
      .half_tables = rotary_dim != cos.shape[cos.rank - 1],
      .wide_positions = positions.dtype == i64,
      .operands = {q_operand, k_operand},
      .cos = table_of(cos),
      .sin = table_of(arguments.sin),
      .positions = rows_of(positions, positions.rank - 2, positions.rank - 1, -1)};

  const std::int64_t block_size = chosen.integer("block_size");
  launch_in_parts(q.shape[0] * q.shape[2], groups * lanes,
                  [&](std::uint32_t first_token, std::uint32_t threads) {
                    packed.first_token = first_token;
                    packed.threads = threads;
                    chosen.launch({.grid = divide_up(packed.threads, block_size),
                                   .block = block_size,
                                   .stream = arguments.stream,
                                   .device = device,
                                   .overlap = true},
                                  packed);
                  });
}

}  // namespace oncejit::ops
