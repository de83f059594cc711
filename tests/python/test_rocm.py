"""Arrays on an AMD GPU, against the double of HIP's runtime that the C++ tests build."""

import sys
from pathlib import Path

import pytest
from sample_kernels import has_hiprtc

from oncejit._nvrtc import installed_hiprtc

DOUBLE = Path(__file__).parents[2] / "build/fake_hip/libamdhip64.so.6"


def test_a_rocm_array_takes_its_launch_to_that_amd_gpu(run_python):
    if not DOUBLE.exists():
        pytest.skip("needs build/fake_hip, which ./dev test builds where it has HIP's headers")
    if not has_hiprtc():
        pytest.skip("needs HIPRTC")
    run_python(
        """
        import ctypes, os, types
        import numpy, oncejit, pytest

        hip = ctypes.CDLL(os.environ["DOUBLE"])
        hip.fake_hip_new_stream.restype = ctypes.c_void_p
        pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
        pointer_in.restype, pointer_in.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]

        class Placed:
            def __init__(self, kind, index):
                self.place = kind, index

            def __dlpack__(self):
                capsule = numpy.zeros(4, numpy.float32).__dlpack__()
                (ctypes.c_int * 2).from_address(pointer_in(capsule, b"dltensor") + 8)[:] = self.place
                return capsule

        def last_launch():
            stream = ctypes.c_void_p()
            return hip.fake_hip_last_launch(ctypes.byref(stream)), stream.value

        CUDA, ROCM = 2, 10
        engine = oncejit.Engine()
        assert [device.target for device in engine.devices()] == ["gfx942", "gfx942"]
        source = "#pragma oncejit kernel copy\\n__global__ void copy(float* to, float* from) { *to = *from; }"
        copy = engine.load_source("copy", source).specialize()

        copy.launch(1, 1, Placed(ROCM, 1), Placed(ROCM, 1))
        assert last_launch() == (1, None)
        stream = types.SimpleNamespace(cuda_stream=hip.fake_hip_new_stream())  # as PyTorch on ROCm has it
        copy.launch(1, 1, Placed(ROCM, 0), Placed(ROCM, 0), stream=stream)
        assert last_launch() == (0, stream.cuda_stream)
        with pytest.raises(oncejit.Error, match="it is on GPU 0, and the launch is on AMD GPU 0"):
            copy.launch(1, 1, Placed(ROCM, 0), Placed(CUDA, 0))
        """,
        DOUBLE=str(DOUBLE),
        ONCEJIT_EMULATE="",
    )


def test_the_hiprtc_of_pytorch_on_rocm_is_found_unless_another_is_named(tmp_path, monkeypatch):
    library = tmp_path / "torch/lib/libhiprtc.so"
    library.parent.mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        patch.delitem(sys.modules, "torch")
        patch.delenv("ONCEJIT_HIPRTC", raising=False)
        assert installed_hiprtc() is None
        library.touch()
        assert installed_hiprtc() == library
        patch.setenv("ONCEJIT_HIPRTC", "/chosen/libhiprtc.so")
        assert installed_hiprtc() is None
