// Reads what a compiler printed of its code: NVIDIA's PTX, or AMD's disassembly.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include <oncejit/binary.hpp>
#include <oncejit/target.hpp>

namespace oncejit::jit {

struct Instruction {
  std::string_view function;  // the symbol of the kernel that holds it, or else of no kernel
  std::string_view name;      // `mma.sync.aligned.m16n8k16...`, `v_mfma_f32_16x16x16_f16`
};

std::vector<Instruction> instructions_in(std::string_view listing, Platform platform);

/// Adds `matrix_instructions` to each entry point's resources: how many its own code holds.
void count_matrix_instructions(std::string_view listing, Platform platform,
                               std::span<EntryPoint> entry_points);

}  // namespace oncejit::jit
