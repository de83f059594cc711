"""Streams and graphs. A launch on the wrong stream would overtake the delayed fill, or escape the capture."""

import pytest
import torch
from sample_kernels import launch_scale, scale
from test_arrays import OlderTensor

import oncejit

DELAY_CYCLES = 100_000_000


@pytest.fixture
def kernel(cuda):
    loaded = scale()
    loaded.prepare()
    return loaded


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy", reason="needs CuPy beside the GPU")


def fill_late(values, stream):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        values.fill_(1)


def zeros():
    values = torch.zeros(64, device="cuda")
    values.fill_(0)  # loading this kernel later would wait for the delay
    return values


@pytest.mark.parametrize("kind", [torch.Tensor, OlderTensor])
def test_a_launch_follows_pytorchs_current_stream(kernel, kind):
    out, values, side = zeros(), zeros(), torch.cuda.Stream()
    fill_late(values, side)
    with torch.cuda.stream(side):
        launch_scale(kernel, out.as_subclass(kind), values.as_subclass(kind))
    torch.cuda.synchronize()
    assert out.tolist() == [2] * 64


@pytest.mark.parametrize(
    "spell", [lambda stream: stream, lambda stream: stream.cuda_stream], ids=["object", "address"]
)
def test_a_launch_takes_a_side_stream(kernel, spell):
    out, values, side = zeros(), zeros(), torch.cuda.Stream()
    fill_late(values, side)
    launch_scale(kernel, out, values, stream=spell(side))
    torch.cuda.synchronize()
    assert out.tolist() == [2] * 64


@pytest.mark.parametrize("current", [True, False], ids=["current", "named"])
def test_a_launch_follows_cupys_stream(kernel, cupy, current):
    out, values, side = zeros(), zeros(), cupy.cuda.Stream(non_blocking=True)
    arrays = cupy.from_dlpack(out), cupy.from_dlpack(values)
    fill_late(values, torch.cuda.ExternalStream(side.ptr))
    if current:
        with side:
            launch_scale(kernel, *arrays)
    else:
        launch_scale(kernel, *arrays, stream=side)
    torch.cuda.synchronize()
    assert out.tolist() == [2] * 64


def test_cupy_and_pytorch_mix_where_their_streams_agree(cuda, cupy):
    out, values = zeros(), cupy.arange(65, dtype=cupy.float32)[1:]
    kernel = scale(dtype=values.dtype)
    launch_scale(kernel, out, values)
    assert out.tolist() == list(range(2, 130, 2))
    with cupy.cuda.Stream(), pytest.raises(oncejit.InvalidArgumentError, match="choose one with stream="):
        launch_scale(kernel, out, values)


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_a_pytorch_graph_captures_a_launch(cuda, cache):
    kernel = scale(oncejit.Engine(cache_dir="", emulate=0))
    if cache == "warm":
        kernel.prepare()
    out, values, graph = zeros(), zeros(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch_scale(kernel, out, values)
    values.fill_(3)
    graph.replay()
    assert out.tolist() == [6] * 64


def test_a_cupy_graph_captures_a_launch(kernel, cupy):
    out, values = cupy.zeros(64, cupy.float32), cupy.zeros(64, cupy.float32)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        launch_scale(kernel, out, values)
        graph = stream.end_capture()
        values.fill(3)
        graph.launch()
        assert out.tolist() == [6] * 64


@pytest.mark.parametrize("pinned", [False, True])
def test_a_cpu_tensor_among_gpu_ones_is_refused(kernel, pinned):
    with pytest.raises(
        oncejit.InvalidArgumentError, match="argument 2: it is on the CPU, and the launch is on GPU 0"
    ):
        launch_scale(kernel, zeros(), torch.ones(64, pin_memory=pinned))
