// What the manual's pieces of C++ take for granted. tests/python/test_manual.py compiles them after it.
#pragma once

#include <iostream>

#include <oncejit/oncejit.hpp>
#include <oncejit/ops/decode_step.hpp>
#include <oncejit/ops/paged_attention.hpp>
#include <oncejit/ops/rms_norm.hpp>
#include <oncejit/testing.hpp>

namespace manual {

extern oncejit::Engine jit;
extern oncejit::Template scale;
extern oncejit::Stream stream;
extern long long count, batch, seq;
extern void *q_data, *k_data, *cos_data, *sin_data;
extern oncejit::ops::Tensor x, weight, out, residual, sum, dout, dsum, dx, dweight, workspace;
extern oncejit::ops::Tensor q, k, v, cos, sin, positions, slots, k_cache, v_cache, block_table, seq_lens;

struct Model {
  void step(int batch, int seq);
};
extern Model model;
void train_for_ten_steps();
void trace(std::string_view kind, std::string_view text);

}  // namespace manual
