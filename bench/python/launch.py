"""What it costs the host to launch a kernel of your own from Python, beside CuPy and Triton."""

import cupy
import numpy
import torch
import triton
import triton.language as tl
from timing import host_times, show

import oncejit

BODY = """(T* out, const T* in, float factor, long long count) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i < count) out[i] = in[i] * factor;
}"""
DECLARATIONS = "#pragma oncejit kernel scale\n#pragma oncejit specialize T: f16 f32\n"


@triton.jit
def triton_scale(out, values, factor, count):  # Triton reads annotations as its own types
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i, tl.load(values + i, i < count) * factor, i < count)


def main() -> None:
    template = oncejit.load_source("scale", DECLARATIONS + "template <class T> __global__ void scale" + BODY)
    kernel = template.specialize(T="f32")
    raw = cupy.RawKernel('using T = float; extern "C" __global__ void scale' + BODY, "scale")
    x, out = torch.ones(256, device="cuda"), torch.zeros(256, device="cuda")
    cupy_x, cupy_out = cupy.from_dlpack(x), cupy.from_dlpack(out)
    factor = numpy.float32(2)
    works = {
        "oncejit": lambda: kernel.launch(1, 256, out, x, 2.0, 256),
        "with specialize": lambda: template.specialize(T=x.dtype).launch(1, 256, out, x, 2.0, 256),
        "on CuPy arrays": lambda: kernel.launch(1, 256, cupy_out, cupy_x, 2.0, 256),
        "CuPy RawKernel": lambda: raw((1,), (256,), (cupy_out, cupy_x, factor, 256)),
        "Triton": lambda: triton_scale[(1,)](out, x, 2.0, 256),
    }
    for name, work in works.items():
        out.zero_()
        work()
        if out.sum() != 512:
            raise RuntimeError(f"{name} gave a wrong result")
    show("host", host_times(works, 100))


if __name__ == "__main__":
    main()
