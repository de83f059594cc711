// Not a .cpp file, since the library takes all of those.
#include "jit/compilers/hiprtc_worker.hpp"

int main() { oncejit::jit::serve_one_compile(); }
