#pragma once

#include <string_view>

namespace oncejit::jit {

/// Whether a name, in any case style, stands for something that changes from call to call: `seq_len`,
/// `BatchSize`, `NUM_TOKENS`, `stride_q`. Names of tile sizes, such as `tokens_per_block`, do not.
bool names_a_shape(std::string_view name);

}  // namespace oncejit::jit
