// Attention of each sequence's newest tokens over a paged cache: out = softmax(q k^T) v, on the matrix units.
//
// Blocks take items (attention_plan.cuh). Within one, each warp loads its own tokens
// straight into registers, a step at a time, and meets the other warps only at the end. Keys and values are
// read once, so memory bandwidth bounds the speed. A sequence of several splits leaves partial results, which
// the second kernel joins in order.
#define ONCEJIT_FLAT_BLOCKS
#include "attention_steps.cuh"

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

template <class Piece, int head_dim>
union Staged {
  /// The warps' sums meet this many columns at a time. With more, CDNA would not hold two blocks.
  static constexpr int columns = warp_size == 64 ? 64 : Piece::columns;

  Queries<Piece, head_dim> queries;
  struct {
    alignas(16) float sums[item_rows][columns + 4];
    Vector<float, 2> softmax[item_rows];  // largest and total
  } warp_results;
};

/// Puts the item's queries in shared memory, as operands with their columns in the keys' order. Rows do not
/// mix, so those that do not exist may hold anything.
template <class Piece, int head_dim>
ONCEJIT_DEVICE void stage_queries(const Arguments& arguments, const Item<Piece>& item,
                                  Staged<Piece, head_dim>& staged) {
  const Heads& q = arguments.q;
#pragma unroll 1
  for (u32 line = 0; tile::line(line) < item.rows; ++line) {
    const u32 row = tile::line(line);
    const char* head =
        head_at(q, item.sequence.first_query + item.query(arguments, row), item.head(arguments, row));
    constexpr int turns = head_dim / tile::size / warps;
    u32 bits[turns][tile::positions];
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const u32 first = opaque(Piece::key_column(turn * warps + warp_id()));
#pragma unroll
      for (int i = 0; i < tile::positions; ++i) {
        const char* place = head + first * q.column_stride + i * q.column_stride;
        bits[turn][i] = first + i < arguments.head_dim ? *reinterpret_cast<const u16*>(place) : 0;
      }
    }
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      auto& operand = staged.queries[line / tile::lines][turn * warps + warp_id()][lane_id()];
#pragma unroll
      for (int i = 0; i < tile::positions; i += 2)
        operand.pairs[i / 2][line % tile::lines] = bits[turn][i] | bits[turn][i + 1] << 16;
    }
  }
}

/// Joins the warps that share a row, in order, into the output or into the item's partial result.
template <class Piece, int head_dim>
ONCEJIT_DEVICE void finish(const Arguments& arguments, const Item<Piece>& item,
                           Staged<Piece, head_dim>& staged, const Running<head_dim>& running) {
  constexpr int columns = Staged<Piece, head_dim>::columns, tiles = columns / tile::size;
  constexpr int run = tiles * tile::lines;  // the columns that a round has of each line lane
  auto& results = staged.warp_results;
#pragma unroll
  for (int round = 0; round < head_dim / columns; ++round) {
    __syncthreads();
#pragma unroll
    for (int line = 0; line < tile::lines; ++line) {
      if (line > 0 && line * tile::line_lanes >= item.rows) break;
      const int own = warp_id() * tile::size + tile::line(line);
      if (round == 0 && tile::position_lane() == 0)
        results.softmax[own] = {{running.largest[line], running.total[line]}};
#pragma unroll
      for (int i = 0; i < tiles * tile::positions; ++i) {
        const int column_tile = i / tile::positions;
        const u32 position = tile::position(i % tile::positions);
        results.sums[own][position % tile::line_lanes * run + column_tile * tile::lines +
                          position / tile::line_lanes] =
            running.sums[round * tiles + column_tile].values[line][i % tile::positions];
      }
    }
    __syncthreads();

    const u32 staged_column = opaque(threadIdx.x) * 4 % columns;
    const u32 column = Piece::value_column(staged_column / run, round * run + staged_column % run);
#pragma unroll 1
    for (u32 row = threadIdx.x * 4 / columns;
         row < item.rows && column + portable::attention_sector < arguments.part_floats;
         row += threads * 4 / columns) {
      Part whole;
#pragma unroll
      for (int i = 0; i < warps; ++i) {
        const u32 source = row + (i * tile::size << row_shift(item.rows));
        if (source >= item_rows) continue;
        const auto softmax = results.softmax[source];
        whole.add({load<float, 4>(&results.sums[source][staged_column]), softmax[0], softmax[1]});
      }
      const u32 query = item.query(arguments, row), head = item.head(arguments, row);
      if (item.sequence.parts == 1) {
        write_output<Piece>(arguments, item.sequence.first_query + query, head, column, whole);
      } else {
        store_part(first_part(arguments, item.sequence.parts, item.number, query, head) +
                       item.part * arguments.part_floats,
                   column, whole);
      }
    }
  }
  __syncthreads();
}

/// Starts on what the blocks need before their first keys. It covers a small batch, where the wait shows.
ONCEJIT_DEVICE void prefetch_small_inputs(const Arguments& arguments) {
  const u32 row = blockIdx.y, thread = blockIdx.x * threads + threadIdx.x;
  if (row >= arguments.sequences) return;
  const Integers& table = arguments.block_table;
  if (thread < arguments.sequences)
    prefetch(arguments.seq_lens.data + thread * arguments.seq_lens.row_stride);
  if (thread * 8 < divide(arguments.longest, arguments.cache.page_size).whole)
    prefetch(table.data + row * table.row_stride + thread * 8 * table.column_stride);
  if (row < arguments.tokens && thread / 8 < arguments.heads.value && thread % 8 * 32 < arguments.head_dim)
    prefetch(head_at(arguments.q, row, thread / 8) + thread % 8 * 32 * arguments.q.column_stride);
}

/// Keeps the memory busy while the previous kernel ends. Prefetches hold up the loads behind them, so the
/// values and the smallest batches get none.
template <class Piece>
ONCEJIT_DEVICE void prefetch_keys(const Arguments& arguments, const Item<Piece>& item) {
  if (item.rows == 0 || item.sequence.stretch_shift > 0 || !arguments.vectorized) return;
  const Place place = Step<Piece>::first_of(item).template place<volatile u32>(arguments, item);
  if (!place.page.below(arguments.cache.pages)) return;
  const Pages& keys = arguments.cache.keys;
#pragma unroll 1
  for (u32 byte = 0; byte < place.columns * Piece::bytes; byte += 128)
    prefetch(keys.data + offset_in(keys, place.page.low, place.slot, blockIdx.x) + byte);
}

/// Finds the block's first item, waits for the previous kernel, and gives the place of the warp's first step.
/// A small batch is planned before the wait, and again only if that kernel changed a span.
template <class Piece>
ONCEJIT_DEVICE Place begin(const Arguments& arguments, Item<Piece>& item) {
  const bool copies = plans_early(arguments) && threadIdx.x < arguments.sequences;
  bool sure = !plans_early(arguments) || blockIdx.y >= arguments.wave_shares;
  if (sure) wait_for_previous_kernel();
  Span span = copies ? read_span<volatile u32>(arguments, threadIdx.x, sure) : Span{};
#pragma unroll 1
  for (;; sure = true) {
    if (kernels_overlap) copied_spans()[threadIdx.x] = span;
    find_first(item, arguments);
    if (!sure) {
      prefetch_keys(arguments, item);
      wait_for_previous_kernel();
    }
    const Place place = item.rows > 0 ? Step<Piece>::first_of(item).place(arguments, item) : Place{};
    if (sure) return place;
    if (copies) span = read_span(arguments, threadIdx.x);
    if (!__syncthreads_or(span.differs_from(copied_spans()[threadIdx.x]))) return place;
  }
}

// CDNA's shared memory holds the widest queries only once.
template <int head_dim>
constexpr int resident_blocks = warp_size == 64 && head_dim > 128 ? 1 : portable::attention_blocks<head_dim>;

// blockIdx.x is the key head, so that the blocks which read one page run side by side.
template <class T, class Cache, int head_dim>
__global__ void __launch_bounds__(threads, resident_blocks<head_dim>)
    paged_attention(const __grid_constant__ Arguments arguments) {
  using Loaded = Piece<T, typename CacheElement<T, Cache>::Type, head_dim>;
  __shared__ Staged<Loaded, head_dim> staged;
  __shared__ Item<Loaded> items[2];
  prefetch_small_inputs(arguments);
  Stream<Loaded> stream;
  stream.place = begin(arguments, items[0]);
  if (items[0].rows == 0) return;
  const float scale = arguments.scale * float_at(arguments.cache.keys.scales, blockIdx.x, 1);
  auto step = Step<Loaded>::first_of(items[0]);
  stream.load(arguments, 0);
  stream.load(arguments, 1);

#pragma unroll 1
  for (u32 turn = 0; items[turn].rows > 0; turn ^= 1) {
    const auto &item = items[turn], &following = items[turn ^ 1];
    if (threadIdx.x == 0) items[turn ^ 1] = item.following(arguments);
    stage_queries(arguments, item, staged);
    __syncthreads();
    Running<head_dim> running;
#pragma unroll 1
    for (bool last = false; !last;) {
      const int start = step.start;
      step.start += Loaded::tokens;
      last = !step.has_tokens();
      if (last) step = Step<Loaded>::first_of(following);
      stream.next = step.place(arguments, last ? following : item);
      stream.goes_on = !last || following.rows > 0;
      attend(arguments, item, start, scale, staged.queries, stream, running);
      if (last && following.rows == 0) break;
      stream.place = stream.next;
      stream.load(arguments, 1);
    }
    // Were the merge let go sooner, its blocks would crowd the first multiprocessors to come free.
    if (following.rows == 0) release_next_kernel();
    finish(arguments, item, staged, running);
  }
}

/// The last sequence whose queries start at or before the token; `sequences` for padding.
ONCEJIT_DEVICE u32 sequence_of(const Arguments& arguments, u32 token) {
  if (arguments.query_offsets.data == nullptr) return token;
  u32 low = 0;
  for (u32 high = arguments.sequences; low < high;) {
    const u32 middle = (low + high + 1) / 2;
    integer_at(arguments.query_offsets, middle).low <= token ? low = middle : high = middle - 1;
  }
  return low;
}

// Four columns of one head of one token go to 2^`lane_shift` threads, which load a batch of partial results
// each. The batches are joined in the same order for any number of threads.
template <class T, class Cache, int head_dim>
__global__ void __launch_bounds__(portable::attention_merge_threads, 4)
    paged_attention_merge(const __grid_constant__ Arguments arguments, u32 first_token, u32 count,
                          u32 lane_shift) {
  using Loaded = Piece<T, typename CacheElement<T, Cache>::Type, head_dim>;
  const u32 thread = min(blockIdx.x * portable::attention_merge_threads + threadIdx.x, count);
  const u32 lanes = 1U << lane_shift, lane = threadIdx.x % lanes;
  const auto [row, quad] = divide(thread >> lane_shift, arguments.quads);
  const u32 token = first_token + divide(row, arguments.heads).whole,
            head = divide(row, arguments.heads).rest;

  // The first kernel has waited for whatever wrote the lengths, so they can be read while it runs.
  const float* parts = nullptr;
  u32 part_count = 0, batch = portable::attention_merge_batch;
  bool writes = thread < count && lane == 0;
  if (const u32 number = sequence_of(arguments, token); thread < count && number < arguments.sequences) {
    const Sequence<Loaded> sequence(arguments, read_span(arguments, number));
    parts = first_part(arguments, sequence.parts, number, token - sequence.first_query, head);
    part_count = sequence.parts > 1 ? sequence.parts : 0;
    if (sequence.stretch_shift > 0) batch = warps;  // a split's; its few splits are then joined as one batch
    writes = writes && part_count > 0;
  }
  const u32 batches = warp_reduce(divide_up(part_count, batch), Max());
  wait_for_previous_kernel();
  release_next_kernel();

  Part whole;
#pragma unroll 1
  for (u32 first = 0; first < batches; first += lanes) {
    Part loaded[portable::attention_merge_batch], own;
#pragma unroll
    for (u32 i = 0; i < portable::attention_merge_batch; ++i) {
      const u32 part = (first + lane) * batch + i;
      if (i < batch && part < part_count)
        loaded[i] = load_part(parts + part * arguments.part_floats, quad * 4);
    }
#pragma unroll
    for (const Part& each : loaded) own.add(each);
#pragma unroll 1
    for (u32 i = 0; i < min(lanes, batches - first); ++i) whole.add(own.shuffled(lane_id() - lane + i));
  }
  if (writes) write_output<Loaded>(arguments, token, head, quad * 4, whole);
}
