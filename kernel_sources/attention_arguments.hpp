// What the host tells the attention kernels. src/ops/paged_attention.cpp fills it in.
#pragma once

#include "paged_arguments.hpp"

namespace oncejit::portable {

constexpr int attention_warps = 4;
constexpr int attention_merge_threads = 128;
/// The partial results that a thread of the merge loads together.
constexpr u32 attention_merge_batch = 8;
/// The blocks whose registers fit a multiprocessor together.
template <int head_dim>
constexpr int attention_blocks = head_dim <= 64 ? 3 : 2;

/// No split but a sequence's last has fewer tokens.
constexpr u32 attention_least_split = 256;
/// The least tokens that a whole block takes, where there are too few splits to go round.
constexpr u32 attention_stretch = 128;
/// The most partial results that one head of one sequence has, for all its queries together. One query has
/// half.
constexpr u32 attention_most_parts = 128;
/// A partial result is a head's sums, rounded up to this many floats, and as many more for its softmax. The
/// GPU then never has to complete a half-written sector from memory.
constexpr u32 attention_sector = 8;
/// Lengths, windows and token counts stay below this, so that sums of two fit an int.
constexpr u32 attention_most_tokens = 1U << 30U;

struct AttentionArguments {
  Heads q;
  Heads out;
  Heads log_sum_exp;  // no data: not wanted
  PagedCache cache;
  Integers block_table;
  Integers seq_lens;
  Integers query_offsets;  // no data: one query each
  Floats sinks;
  float* parts;  // [sequences, heads, parts_per_head, part_floats]
  u32 parts_per_head;
  u32 part_floats;
  u32 sequences;
  u32 tokens;
  u32 head_dim;
  u32 longest;  // what the table can hold
  u32 longest_by_stretch;
  u32 window;
  Divisor heads;
  Divisor group;    // query heads for one key head
  Divisor quads;    // runs of four columns in a head
  float scale;      // with a soft cap, over that
  float softcap;    // 0: none
  u32 wave_shares;  // the blocks of one key head that run at once
  float wave_part;  // of the work that is left, what each wave but the last takes
  bool vectorized;
};

}  // namespace oncejit::portable
