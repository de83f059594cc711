// What the host tells the SwiGLU and GeGLU kernel. src/ops/gated.cpp fills it in.
#pragma once

#include "row_arguments.hpp"

namespace oncejit::portable {

struct GatedArguments {
  u32 threads;
  u32 first_row;
  Divisor lanes;  // threads for one row
  RowSpace space;
  Rows gate;
  Rows up;
  Rows out;           // or, backward, the gate's gradient
  Rows out_gradient;  // no data: forward
  Rows up_gradient;
};

}  // namespace oncejit::portable
