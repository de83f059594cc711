"""The few templates that the tests share, since each costs a compile."""

import oncejit

SCALE = """
#include <oncejit/device.cuh>
#pragma oncejit kernel scale
#pragma oncejit specialize T: f32 bf16 f16
#pragma oncejit specialize block_size: 32 64 tunable
#pragma oncejit specialize negate: false true tunable
template <class T, int block_size, bool negate>
__global__ void scale(T* out, const T* in, float factor, long long count) {
  const long long i = blockIdx.x * (long long)block_size + threadIdx.x;
  if (i < count) out[i] = T(float(in[i]) * (negate ? -factor : factor));
}
"""

PROBES = """
#include <oncejit/device.cuh>
#pragma oncejit kernel numbers
#pragma oncejit kernel pair
#pragma oncejit kernel gather
#pragma oncejit kernel extents
#pragma oncejit kernel handshake
struct Pair { int whole; float part; };
__global__ void numbers(long long* whole, double* real, signed char a, long long b, unsigned long long c,
                        bool d, float e, double f, const float* optional) {
  whole[0] = a, whole[1] = b, whole[2] = c, whole[3] = d, whole[4] = optional == nullptr;
  real[0] = e, real[1] = f;
}
__global__ void pair(float* out, Pair given) { *out = given.whole + given.part; }
__global__ void gather(float* out, const float* in, long long stride) { out[threadIdx.x] = in[threadIdx.x * stride]; }
__global__ void extents(int* out) {
  extern __shared__ int scratch[];
  if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z != 0) return;
  scratch[0] = gridDim.x;
  out[0] = scratch[0], out[1] = gridDim.y, out[2] = gridDim.z;
  out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
}
__global__ void handshake(volatile int* flags) {
  flags[0] = 1;
  for (long long i = 0; i < 20000000000 && flags[1] == 0; ++i) {}
  flags[2] = flags[1];
}
"""


def scale(engine=oncejit, dtype="f32"):
    return engine.load_source("scale", SCALE).specialize(T=dtype)


def launch_scale(kernel, out, values, factor=2, **options):
    kernel.launch(-(-len(values) // 32), 32, out, values, factor, len(values), **options)


def probe(name):
    return oncejit.load_source("probes", PROBES).specialize().entry(name)


def has_hiprtc():
    source = "#pragma oncejit kernel empty\n__global__ void empty() {}"
    try:
        oncejit.Engine(cache_dir="").load_source("empty", source).specialize().compile("gfx942")
    except oncejit.UnavailableError:
        return False
    return True
