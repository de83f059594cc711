// Attention of each sequence's newest tokens over a paged cache: out = softmax(q k^T) v, on the matrix units.
//
// Blocks stay resident and take items (attention_plan.cuh). Within one, each warp streams its own tokens
// through two sets of registers, refilling one while it multiplies the other, and meets the other warps only
// at the end. Keys and values are read once, so memory bandwidth bounds the speed. A sequence of several
// splits leaves partial results, which the second kernel joins in order.
#include "attention_results.cuh"
#include "attention_tokens.cuh"

// clang-format off
#pragma oncejit kernel paged_attention paged_attention_merge
#pragma oncejit specialize T: f16 bf16
#pragma oncejit specialize Cache: same f8_e4m3 f8_e4m3fnuz f8_e5m2
#pragma oncejit specialize head_dim: 64 128 256  // the least that holds the real one
#pragma oncejit expect sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 paged_attention: mma.sync
#pragma oncejit expect sm_90 sm_100 sm_120 paged_attention paged_attention_merge: griddepcontrol.wait
#pragma oncejit expect gfx90a gfx942 paged_attention: v_mfma
#pragma oncejit expect gfx1100 paged_attention: v_wmma
// clang-format on

using namespace oncejit;
using namespace oncejit::attention;

// The warps' sums meet in shared memory, this many tiles of columns at a time.
constexpr int round_tiles = 4;
constexpr int round_columns = round_tiles * tile::size;

// Weights go to the matrix units times this, since f16 would lose the small ones, and gfx90a all below 2^-14.
template <class T>
constexpr float weight_boost = detail::is_same<T, f16> ? 16384 : 1;

template <class T, int head_dim>
union Staged {
  tile::Operand<T> queries[warps][head_dim / tile::size][warp_size];
  struct {
    alignas(16) float sums[item_rows][round_columns + 4];
    float largest[item_rows];
    float total[item_rows];
  } warp_results;
};

template <int count, class Change>
ONCEJIT_DEVICE void for_each(tile::Sums (&tiles)[count], Change change) {
#pragma unroll
  for (int i = 0; i < count * tile::lines * tile::positions; ++i)
    change(tiles[i / tile::positions / tile::lines]
               .values[i / tile::positions % tile::lines][i % tile::positions]);
}

/// One warp's rows over the tokens that it has met.
template <int head_dim>
struct Running {
  tile::Sums sums[head_dim / tile::size] = {};
  float largest[tile::lines];
  float total[tile::lines] = {};  // of this lane's positions

  ONCEJIT_DEVICE Running() {
#pragma unroll
    for (float& each : largest) each = no_logit;
  }

  /// Turns a line's logits into weights, and brings what came before to the same scale.
  template <int count>
  ONCEJIT_DEVICE void weigh(int line, tile::Sums (&logits)[count]) {
    float joint = largest[line];
#pragma unroll
    for (const tile::Sums& each : logits) {
#pragma unroll
      for (const float logit : each.values[line]) joint = fmaxf(joint, logit);
    }
    joint = tile::reduce_line(joint, Max());
    const float decay = quick_exp(largest[line] - joint);
    largest[line] = joint;
    total[line] *= decay;
#pragma unroll
    for (tile::Sums& each : logits) {
#pragma unroll
      for (float& logit : each.values[line]) total[line] += logit = quick_exp(logit - joint);
    }
#pragma unroll
    for (tile::Sums& each : sums) {
#pragma unroll
      for (float& sum : each.values[line]) sum *= decay;
    }
  }
};

/// Puts the item's queries in shared memory, as operands with their columns in the keys' order.
template <class Piece, class T, int head_dim>
ONCEJIT_DEVICE void stage_queries(const Arguments& arguments, const Item& item, Staged<T, head_dim>& staged) {
  const Heads& q = arguments.q;
#pragma unroll 1
  for (u32 row_tile = 0; row_tile * tile::size < item.rows; ++row_tile) {
#pragma unroll
    for (int turn = 0; turn < head_dim / tile::size / warps; ++turn) {
      const int column_tile = turn * warps + warp_id();
      const u32 first = opaque(Piece::key_column(column_tile));
      tile::Operand<T> operand{};
#pragma unroll
      for (int i = 0; i < tile::lines * tile::positions; ++i) {
        const int line = i / tile::positions, position = i % tile::positions;
        const u32 row = row_tile * tile::size + tile::line(line);
        const char* head =
            head_at(q, item.sequence.first_query + item.query(arguments, row), item.head(arguments, row));
        const bool exists = row < item.rows && first + position < arguments.head_dim;
        const u32 bits =
            exists ? *reinterpret_cast<const u16*>(head + (first + position) * q.column_stride) : 0;
        operand.pairs[position / 2][line] |= bits << (position % 2 * 16);
      }
      staged.queries[row_tile][column_tile][lane_id()] = operand;
    }
  }
}

template <class Piece, class T, int head_dim>
ONCEJIT_DEVICE void stream_tokens(const Arguments& arguments, const Item& item, Staged<T, head_dim>& staged,
                                  Running<head_dim>& running) {
  const int shift = row_shift(item.rows);
  const u32 row_tile = warp_id() % (1 << shift);
  const int stride = (warps >> shift) * Piece::tokens;
  const int end = min(item.split_start(item.split + 1), item.newest(arguments, item.rows - 1) + 1);
  int start =
      max(item.split_start(item.split), item.oldest(arguments, 0)) + (warp_id() >> shift) * Piece::tokens;
  if (row_tile * tile::size >= item.rows) start = end;

  // Past the end the last token is read again, with no weight. Unused slots and cells are never touched.
  const auto place_of = [&](int first) {
    const auto [cell, slot] =
        divide(min(first + lane_id() % Piece::tokens, end - 1), arguments.cache.page_size);
    return Place{integer_at(arguments.block_table, item.number, cell), slot};
  };
  // A step is its parts of keys, then its parts of values. Each is loaded two turns before it is used.
  constexpr int turns = 2 * Piece::parts;
  Piece pieces[2];
  const auto refill = [&](int turn, const Place& place) __attribute__((always_inline)) {
    if (turn < Piece::parts) {
      pieces[turn % 2].load_keys(arguments, place, turn);
    } else {
      pieces[turn % 2].load_values(arguments, place, turn - Piece::parts);
    }
  };
  Place place{}, next{};
  if (start < end) {
    place = place_of(start);
    next = place_of(start + stride);
    refill(0, place);
    refill(1, place);
  }
  const float scale = arguments.scale * float_at(arguments.cache.keys.scales, blockIdx.x, 1);
  stage_queries<Piece>(arguments, item, staged);
  __syncthreads();

#pragma unroll 1
  for (; start < end; start += stride) {
    const auto advance = [&](int turn) __attribute__((always_inline)) {
      if (turn + 2 == turns) place = next;
      if (turn + 1 == turns) next = place_of(start + 2 * stride);
      if (turn + 2 < turns || start + stride < end) refill((turn + 2) % turns, place);
    };

    tile::Sums logits[Piece::token_tiles] = {};
#pragma unroll
    for (int part = 0; part < Piece::parts; ++part) {
#pragma unroll
      for (int column = 0; column < Piece::column_tiles; ++column) {
        const tile::Operand<T> queries =
            staged.queries[row_tile][part * Piece::column_tiles + column][lane_id()];
#pragma unroll
        for (int i = 0; i < Piece::token_tiles; ++i)
          tile::multiply_add(logits[i], queries, pieces[part % 2].keys(i, column));
      }
      advance(part);
    }

    for_each(logits, [&](float& logit) { logit *= scale; });
    if (arguments.softcap != 0)
      for_each(logits, [&](float& logit) { logit = arguments.softcap * tanhf(logit); });
    tile::Operand<T> weights[Piece::token_tiles];
#pragma unroll
    for (int line = 0; line < tile::lines; ++line) {
      const u32 row = row_tile * tile::size + tile::line(line);
      const int oldest = item.oldest(arguments, row), newest = min(item.newest(arguments, row), end - 1);
#pragma unroll
      for (int i = 0; i < Piece::token_tiles * tile::positions; ++i) {
        float& logit = logits[i / tile::positions].values[line][i % tile::positions];
        const int token = start + i / tile::positions * tile::size + tile::position(i % tile::positions);
        if (token < oldest || token > newest) logit = minus_infinity();
      }
      running.weigh(line, logits);
#pragma unroll
      for (int i = 0; i < Piece::token_tiles * tile::positions; i += 2) {
        const float* two = &logits[i / tile::positions].values[line][i % tile::positions];
        weights[i / tile::positions].set_two(line, i % tile::positions, two[0] * weight_boost<T>,
                                             two[1] * weight_boost<T>);
      }
    }

#pragma unroll
    for (int part = 0; part < Piece::parts; ++part) {
#pragma unroll
      for (int column = 0; column < Piece::column_tiles; ++column) {
#pragma unroll
        for (int i = 0; i < Piece::token_tiles; ++i) {
          tile::multiply_add(running.sums[part * Piece::column_tiles + column], weights[i],
                             pieces[(Piece::parts + part) % 2].values(i, column));
        }
      }
      advance(Piece::parts + part);
    }
  }
}

/// Joins the warps that share a row, in order, into the output or into the split's partial result.
template <class Piece, class T, int head_dim>
ONCEJIT_DEVICE void finish(const Arguments& arguments, const Item& item, Staged<T, head_dim>& staged,
                           const Running<head_dim>& running) {
  constexpr int run = round_tiles * tile::lines;  // adjacent columns that one round has of each line lane
  auto& results = staged.warp_results;
#pragma unroll
  for (int round = 0; round < head_dim / round_columns; ++round) {
    __syncthreads();
#pragma unroll
    for (int line = 0; line < tile::lines; ++line) {
      const int own = warp_id() * tile::size + tile::line(line);
      if (round == 0) {
        const float total = tile::reduce_line(running.total[line], Sum());
        if (tile::position_lane() == 0)
          results.largest[own] = running.largest[line], results.total[own] = total;
      }
#pragma unroll
      for (int i = 0; i < round_tiles * tile::positions; ++i) {
        const int column_tile = i / tile::positions;
        const u32 position = tile::position(i % tile::positions);
        results.sums[own][position % tile::line_lanes * run + column_tile * tile::lines +
                          position / tile::line_lanes] =
            running.sums[round * round_tiles + column_tile].values[line][i % tile::positions] *
            (1 / weight_boost<T>);
      }
    }
    __syncthreads();

    const u32 staged_column = opaque(threadIdx.x) * 4 % round_columns;
    const u32 column = Piece::value_column(staged_column / run, round * run + staged_column % run);
#pragma unroll 1
    for (u32 row = threadIdx.x * 4 / round_columns;
         row < item.rows && column + portable::attention_sector < arguments.part_floats;
         row += threads * 4 / round_columns) {
      Part part;
#pragma unroll 1
      for (u32 source = row; source < item_rows; source += tile::size << row_shift(item.rows))
        part.add({load<float, 4>(&results.sums[source][staged_column]), results.largest[source],
                  results.total[source]});
      if (item.sequence.splits == 1) {
        write_output<T>(arguments, item.sequence.first_query + item.query(arguments, row),
                        item.head(arguments, row), column, part);
      } else {
        float* parts = first_part(arguments, item.sequence, item.number, item.query(arguments, row),
                                  item.head(arguments, row));
        store_part(parts + item.split * arguments.part_floats, column, part);
      }
    }
  }
  __syncthreads();
}

// CDNA's shared memory holds the widest queries only once.
template <int head_dim>
constexpr int resident_blocks = warp_size == 64 && head_dim > 128 ? 1 : portable::attention_blocks<head_dim>;

// blockIdx.x is the key head, so that the blocks which read one page run side by side.
template <class T, class Cache, int head_dim>
__global__ void __launch_bounds__(threads, resident_blocks<head_dim>)
    paged_attention(const __grid_constant__ Arguments arguments) {
  using Element = typename CacheElement<T, Cache>::Type;
  using Loaded = Piece<T, Element, head_dim>;
  __shared__ Staged<T, head_dim> staged;
  __shared__ Item item;
  wait_for_previous_kernel();
  release_next_kernel();

  find_first(item, arguments, sizeof(Element));
#pragma unroll 1
  while (item.cost_left > 0) {
    Running<head_dim> running;
    stream_tokens<Loaded>(arguments, item, staged, running);
    finish<Loaded>(arguments, item, staged, running);
    if (threadIdx.x == 0) item.advance(arguments, sizeof(Element));
    __syncthreads();
  }
}

/// The last sequence whose queries start at or before the token; `sequences` for padding.
ONCEJIT_DEVICE u32 sequence_of(const Arguments& arguments, u32 token) {
  if (arguments.query_offsets.data == nullptr) return token;
  u32 low = 0;
  for (u32 high = arguments.sequences; low < high;) {
    const u32 middle = (low + high + 1) / 2;
    query_offset(arguments, middle) <= token ? low = middle : high = middle - 1;
  }
  return low;
}

// A thread takes four columns of one head of one token.
template <class T, class Cache, int head_dim>
__global__ void __launch_bounds__(portable::attention_merge_threads)
    paged_attention_merge(const __grid_constant__ Arguments arguments, u32 first_token, u32 count) {
  constexpr u32 batch = 16;  // loaded together, since nothing else here hides their latency
  const u32 thread = min(blockIdx.x * portable::attention_merge_threads + threadIdx.x, count);
  const auto [row, quad] = divide(thread, arguments.quads);
  const u32 token = first_token + divide(row, arguments.heads).whole,
            head = divide(row, arguments.heads).rest;

  // The first kernel has waited for whatever wrote the lengths, so they can be read while it runs.
  const float* parts = nullptr;
  u32 splits = thread < count ? 0 : 1;
  if (const u32 number = sequence_of(arguments, token); thread < count && number < arguments.sequences) {
    const Sequence sequence(arguments, number, sizeof(typename CacheElement<T, Cache>::Type));
    parts = first_part(arguments, sequence, number, token - sequence.first_query, head);
    splits = sequence.splits;
  }
  wait_for_previous_kernel();
  release_next_kernel();
  if (splits == 1) return;

  Part whole;
#pragma unroll 1
  for (u32 first = 0; first < splits; first += batch) {
    Part loaded[batch];
#pragma unroll
    for (u32 i = 0; i < batch; ++i) {
      if (first + i < splits) loaded[i] = load_part(parts + (first + i) * arguments.part_floats, quad * 4);
    }
#pragma unroll
    for (u32 i = 0; i < batch; ++i) {
      if (first + i < splits) whole.add(loaded[i]);
    }
  }
  write_output<T>(arguments, token, head, quad * 4, whole);
}
