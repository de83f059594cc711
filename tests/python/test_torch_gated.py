from functools import partial

import pytest
import torch
from accuracy import DTYPES, LAYOUTS, assert_as_accurate, laid_out, results, seeded
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import oncejit
from oncejit.testing import count_compiles
from oncejit.torch import geglu, swiglu

FORMS = {
    "silu": (swiglu, functional.silu),
    "tanh": (geglu, partial(functional.gelu, approximate="tanh")),
    "erf": (partial(geglu, approximate="none"), functional.gelu),
}


@pytest.mark.parametrize("form", FORMS)
@seeded(25)
@given(
    dtype=DTYPES,
    shape=st.sampled_from([(40,), (5, 33), (3, 2, 64), (2, 3, 2, 8), (1, 1000)]),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS),
    spread=st.sampled_from([0.1, 1, 5]),
)
def test_the_error_is_at_most_twice_pytorchs(device, form, dtype, shape, layouts, spread):
    torch.manual_seed(0)
    ours, activation = FORMS[form]
    tensors = [
        laid_out(spread * torch.randn(shape, device=device, dtype=dtype), each) for each in layouts[:2]
    ]
    assert_as_accurate(ours, lambda gate, up: activation(gate) * up, tensors, layouts[2])


def test_the_slope_stays_accurate_where_the_activation_levels_off(device):
    gate = torch.linspace(3, 6, 64, device=device)
    ours, activation = FORMS["tanh"]
    found = results(ours, [gate, torch.ones_like(gate)])[1]
    exact = results(lambda gate, up: activation(gate) * up, [gate.double(), torch.ones_like(gate).double()])[
        1
    ]
    torch.testing.assert_close(found.double(), exact, rtol=3e-7, atol=0)


def test_packed_interleaved_empty_and_long_inputs_need_one_kernel(device):
    torch.manual_seed(0)
    with count_compiles() as seen:
        for shape in [(3, 2, 48), (70_000, 2), (0, 16), (2, 0), (5, 6)]:
            x = torch.randn(shape, device=device, dtype=torch.bfloat16)
            half = shape[-1] // 2
            assert_as_accurate(
                swiglu, lambda x, half=half: functional.silu(x[..., :half]) * x[..., half:], [x]
            )
            assert_as_accurate(
                lambda x: swiglu(x[..., ::2], x[..., 1::2]),
                lambda x: functional.silu(x[..., ::2]) * x[..., 1::2],
                [x],
            )
    assert seen.specializations == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_large_inputs_give_the_limits_and_no_nan(device, form, dtype):
    large = torch.finfo(dtype).max / 4
    gate = torch.tensor([-large, -1e4, -200, 200, 1e4, large], device=device, dtype=dtype)
    found = results(FORMS[form][0], [gate, torch.ones_like(gate)])
    torch.testing.assert_close(
        found, results(lambda gate, up: gate.relu() * up, [gate, torch.ones_like(gate)])
    )


def test_wrong_arguments_get_a_clear_error(cpu):
    x = torch.randn(2, 9)
    for call, message in [
        (lambda: swiglu(x, x[:1]), r"swiglu: up is f32\[1, 9\]"),
        (lambda: geglu(x, x.half()), "geglu: up is f16"),
        (lambda: swiglu(x), r"gate is \[2, 9\], but with no up its last dimension must be even"),
        (lambda: swiglu(x[:, :1]), "must be even"),
        (lambda: geglu(x[0, 0]), "must be even"),
        (lambda: swiglu(x.long(), x.long()), "must be f16, bf16 or f32"),
        (lambda: geglu(x, x, approximate="erf"), "'tanh' or 'none'"),
    ]:
        with pytest.raises(oncejit.InvalidArgumentError, match=message):
            call()
