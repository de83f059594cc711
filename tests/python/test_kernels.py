import ctypes
import struct
import sys

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sample_kernels import SCALE, launch_scale, probe, scale

import oncejit


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_length_runs_on_one_binary(device, dtype):
    kernel = scale(dtype=dtype)
    for length in (0, 1, 31, 32, 33, 1000):
        values = torch.randn(length, generator=torch.Generator().manual_seed(length)).to(device, dtype)
        out = torch.empty_like(values)
        launch_scale(kernel, out, values, 1.5)
        assert torch.equal(out, values * 1.5)
    counts = oncejit.counters()
    assert (counts.compiles + counts.disk_hits, counts.launches) == (1, 5)


def test_every_spelling_of_a_value_picks_the_same_kernel(cpu):
    template = oncejit.load_source("scale", SCALE)
    dtypes = [torch.float32, np.float32, np.dtype("float32"), "f32", "float"] * 2
    assert {template.specialize(T=dtype) for dtype in dtypes} == {scale()}
    assert template.specialize(T=torch.bfloat16) != template.specialize(T=torch.float16)
    for block_size, negate in [(64, True), (np.int32(64), np.True_), ("64", "true")]:
        kernel = template.specialize(negate=negate, T=np.float16, block_size=block_size)
        assert kernel.settings == {"T": "f16", "block_size": "64", "negate": "true"}
        assert kernel.integer("block_size") == 64


def test_a_dtype_picks_the_vendors_name_for_it(cpu):
    template = oncejit.load_source("scale", SCALE.replace("f32 bf16 f16", "half __nv_bfloat16 float"))
    assert template.specialize(T=torch.half) == template.specialize(T="half")
    assert template.specialize(T=torch.bfloat16).settings["T"] == "__nv_bfloat16"
    assert len(template.specializations(T=[np.float16, "f32"])) == 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "T has no value"),
        ({"T": torch.int32}, "T is i32, which its declaration does not list"),
        ({"T": torch.complex64}, "T is torch.complex64"),
        ({"T": np.dtype(">f4")}, "T is dtype"),
        ({"T": ["f32"]}, r"T is \['f32'\]"),
        ({"T": "f32", "seq_len": 16}, "no parameter 'seq_len'"),
        ({"T": "f32", "block_size": 32.0}, "block_size is 32.0"),
        ({"T": "f32", "block_size": 2**64 + 32}, "64-bit integer"),
        ({"T": "f32", "negate": 1}, "negate is 1"),
    ],
)
def test_a_wrong_value_is_named(cpu, values, message):
    with pytest.raises(oncejit.InvalidArgumentError, match=message):
        oncejit.load_source("scale", SCALE).specialize(**values)


def test_a_template_describes_itself(cpu):
    template = oncejit.load_source("scale", SCALE)
    assert (template.name, template.entry_points, template.bound) == ("scale", ["scale"], 12)
    assert [(each.name, each.tunable) for each in template.parameters][:2] == [
        ("T", False),
        ("block_size", True),
    ]
    assert len(template.specializations()) == 3
    assert len(template.specializations(T=[torch.float16, "bf16"], block_size=(32, 64), negate=True)) == 4
    assert repr(scale()) == "<Kernel scale T=f32 block_size=32 negate=false>"
    assert repr(probe("numbers")) == "<Kernel probes>"


def received(device, *numbers):
    whole = torch.zeros(5, dtype=torch.int64, device=device)
    real = torch.zeros(2, dtype=torch.float64, device=device)
    probe("numbers").launch(1, 1, whole, real, *numbers)
    return whole.tolist() + real.tolist()


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.tuples(
        st.integers(-128, 127),
        st.integers(-(2**63), 2**63 - 1),
        st.integers(0, 2**64 - 1),
        st.booleans(),
        st.floats(width=32, allow_nan=False),
        st.floats(allow_nan=False),
    ),
    st.sampled_from(
        [
            (int, int, int, bool, float, float),
            (np.int8, np.int64, np.uint64, np.bool_, np.float32, np.float64),
            (ctypes.c_int8, ctypes.c_int64, ctypes.c_uint64, ctypes.c_bool, ctypes.c_float, ctypes.c_double),
        ]
    ),
)
def test_numbers_arrive_unchanged(device, numbers, types):
    a, b, c, d, e, f = numbers
    arguments = [kind(number) for kind, number in zip(types, numbers, strict=True)]
    assert received(device, *arguments, None) == [a, b, ctypes.c_int64(c).value, d, 1, e, f]


def test_numbers_take_the_parameters_types(device):
    values = torch.ones(1, device=device)
    pointer = ctypes.c_void_p(values.data_ptr())
    assert received(device, True, np.int16(-3), np.uint8(200), 1, 7, np.float16(0.5), pointer) == [
        1,
        -3,
        200,
        1,
        0,
        7,
        0.5,
    ]


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, 128, "argument 3 is 128, which i8 cannot hold"),
        (1, 1.0, "argument 4 is f64, but the kernel takes i64"),
        (1, 2**63, "which i64 cannot hold"),
        (1, 2**64, "argument 4: this integer has more than 64 bits"),
        (1, None, "but the kernel takes i64"),
        (1, torch.tensor(1), r"is i64\*, but the kernel takes i64"),
        (1, np.complex64(1), "struct of 8 bytes"),
        (1, "1", "cannot take this str"),
        (1, (1, 2), r"unpack it, as in launch\(grid, block, \*arguments\)"),
        (2, -1, "which u64 cannot hold"),
        (4, 1e300, "which f32 cannot hold"),
        (6, 4096, r"is i64, but the kernel takes const f32\*"),
    ],
)
def test_a_number_that_would_change_is_refused(cpu, place, value, message):
    arguments = [0, 0, 0, False, 0, 0, None]
    arguments[place] = value
    with pytest.raises(oncejit.InvalidArgumentError, match=message):
        received(cpu, *arguments)


class Pair(ctypes.Structure):
    _fields_ = (("whole", ctypes.c_int), ("part", ctypes.c_float))


@pytest.mark.parametrize(
    "pair",
    [Pair(3, 0.25), struct.pack("if", 3, 0.25), np.array([(3, 0.25)], "i4,f4")[0]],
    ids=["ctypes", "bytes", "numpy"],
)
def test_a_struct_is_passed_by_value(device, pair):
    out = torch.zeros(1, device=device)
    probe("pair").launch(1, 1, out, pair)
    assert out.item() == 3.25


@pytest.mark.parametrize(
    ("size", "message"), [(12, "is struct of 12 bytes"), (2**20, "too many for a struct")]
)
def test_a_struct_of_another_size_is_refused(cpu, size, message):
    with pytest.raises(oncejit.InvalidArgumentError, match=message):
        probe("pair").launch(1, 1, torch.zeros(1), bytes(size))


def test_grid_and_block_have_up_to_three_sides(device):
    out = torch.zeros(6, dtype=torch.int32, device=device)
    probe("extents").launch(torch.Size([2, 3, 4]), [np.int64(5), 6], out, shared_bytes=np.int64(64))
    assert out.tolist() == [2, 3, 4, 5, 6, 1]


@pytest.mark.parametrize("grid", [1.5, 2.0, np.float32(1.5), (), (1, 1, 1, 1), (1, 0.5), "1", -1, 2**64])
def test_a_wrong_grid_is_refused(cpu, grid):
    with pytest.raises(oncejit.InvalidArgumentError, match="the grid is"):
        probe("extents").launch(grid, 1, torch.zeros(6, dtype=torch.int32), shared_bytes=64)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"stream": "default"}, "the stream is 'default'"), ({"device": 1}, "the launch is on GPU 1")],
)
def test_a_wrong_place_is_refused(cpu, options, message):
    with pytest.raises(oncejit.InvalidArgumentError, match=message):
        launch_scale(scale(), torch.zeros(4), torch.ones(4), **options)


def test_a_wrong_keyword_is_named_with_the_right_ones(cpu):
    with pytest.raises(TypeError, match=r"^launch cannot be called with shared_mem=64; .* shared_bytes "):
        launch_scale(scale(), torch.zeros(4), torch.ones(4), shared_mem=64)


def test_a_launch_keeps_no_reference(cpu):
    arguments = [np.zeros(1, np.float32), Pair(3, 0.25)]
    before = [sys.getrefcount(each) for each in arguments]
    probe("pair").launch(1, 1, *arguments)
    assert [sys.getrefcount(each) for each in arguments] == before
