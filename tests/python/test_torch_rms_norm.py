import pytest
import torch
from accuracy import DTYPES, LAYOUTS, assert_as_accurate, laid_out, results, seeded
from hypothesis import given
from hypothesis import strategies as st

import oncejit
from oncejit.testing import count_compiles
from oncejit.torch import add_rms_norm, rms_norm

ROUNDINGS = ["llama", "fp32", "gemma"]


def reference(x, weight, eps=1e-5, rounding="llama"):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    normalized = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    if weight is None:
        return normalized.to(x.dtype)
    if rounding == "llama":
        return (normalized.to(x.dtype) * weight).to(x.dtype)
    return (normalized * (weight.to(wide.dtype) + (rounding == "gemma"))).to(x.dtype)


@seeded(60)
@given(
    dtype=DTYPES,
    wide_weight=st.booleans(),
    rows=st.sampled_from([(1,), (7,), (3, 5), (2, 3, 4), (2, 1, 3, 2)]),
    width=st.sampled_from([3, 8, 63, 128, 200, 1000, 2560]),
    rounding=st.sampled_from(ROUNDINGS),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS),
    adds=st.booleans(),
)
def test_the_error_is_at_most_twice_pytorchs(
    device, dtype, wide_weight, rows, width, rounding, layouts, adds
):
    torch.manual_seed(0)
    x, residual = (
        laid_out(torch.randn(*rows, width, device=device, dtype=dtype), each) for each in layouts[:2]
    )
    weight = laid_out(
        torch.randn(width, device=device, dtype=torch.float32 if wide_weight else dtype), layouts[1]
    )
    if adds:
        assert_as_accurate(
            lambda x, residual, weight: add_rms_norm(x, residual, weight, 1e-5, rounding=rounding),
            lambda x, residual, weight: (reference(x + residual, weight, rounding=rounding), x + residual),
            [x, residual, weight],
            layouts[2],
        )
    else:
        assert_as_accurate(
            lambda x, weight: rms_norm(x, weight, 1e-5, rounding=rounding),
            lambda x, weight: reference(x, weight, rounding=rounding),
            [x, weight],
            layouts[2],
        )


def test_every_width_and_row_count_is_right_with_one_kernel(device):
    torch.manual_seed(0)
    with count_compiles() as seen:
        for rows, width in [
            (5, 1),
            (70_000, 2),
            (300, 128),
            (9, 16384),
            (3, 16392),
            (2, 50_001),
            (2, 131_072),
            (0, 8),
            (4, 0),
        ]:
            x, residual = torch.randn(2, rows, width, device=device, dtype=torch.bfloat16)
            assert_as_accurate(
                lambda x, residual, weight: add_rms_norm(x, residual, weight, 0.5),
                lambda x, residual, weight: (reference(x + residual, weight, 0.5), x + residual),
                [x, residual, torch.randn(width, device=device, dtype=torch.bfloat16)],
            )
    assert seen.specializations == 1


def test_each_rounding_order_gives_its_own_models_bits(device):
    torch.manual_seed(0)
    x, weight = torch.randn(16, 256, device=device).bfloat16(), torch.randn(256, device=device).bfloat16()
    for ours in ROUNDINGS:
        for theirs in ROUNDINGS:
            same = (
                (rms_norm(x, weight, 1e-5, rounding=ours) == reference(x, weight, rounding=theirs))
                .float()
                .mean()
            )
            assert same > 0.999 if ours == theirs else same < 0.9


def test_zero_rows_huge_f16_values_and_no_weight_are_right(device):
    x = torch.tensor([[0.0] * 4, [60_000, -300, 5, 60_000]], device=device, dtype=torch.float16)
    assert_as_accurate(lambda x: rms_norm(x, None, 1e-5, rounding="gemma"), lambda x: reference(x, None), [x])


def test_a_residual_of_another_dtype_is_promoted_as_in_a_sum(device):
    torch.manual_seed(0)
    wide, narrow, weight = (torch.randn(shape, device=device) for shape in [(5, 64), (5, 64), (64,)])
    for pair in [(narrow.bfloat16(), wide), (wide, narrow.half())]:
        torch.testing.assert_close(
            results(lambda *given: add_rms_norm(*given, 1e-5), [*pair, weight]),
            results(lambda x, y, w: (reference(total := x + y, w), total), [*pair, weight]),
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_an_eps_of_none_is_pytorchs_default(device, dtype):
    x = torch.full((2, 8), 3e-4, device=device, dtype=dtype)
    expected = torch.nn.functional.rms_norm(x, (8,), None, None)
    torch.testing.assert_close(rms_norm(x, None, None), expected)
    torch.testing.assert_close(add_rms_norm(x, 0 * x, None, None)[0], expected)


def test_the_weights_gradient_is_summed_in_float(device):
    weight = torch.ones(8, device=device, dtype=torch.bfloat16, requires_grad=True)
    rms_norm(torch.ones(8192, 8, device=device, dtype=torch.bfloat16), weight, 0.0).sum().backward()
    assert weight.grad.tolist() == [8192] * 8


def test_a_frozen_weight_costs_no_launch(device):
    x = torch.randn(4, 64, device=device, requires_grad=True)
    weight = torch.randn(64, device=device)
    rms_norm(x, weight, 1e-5).sum().backward()
    assert oncejit.counters().launches == 2
    torch.testing.assert_close(x.grad, torch.autograd.grad(reference(x, weight).sum(), x)[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [96, 1001, 4096])
def test_a_rows_bits_depend_on_neither_its_neighbours_nor_its_layout(device, width, dtype):
    x, weight = torch.randn(37, width, device=device).to(dtype), torch.randn(width, device=device).to(dtype)
    whole = rms_norm(x, weight, 1e-5)
    assert torch.equal(rms_norm(x[20:21], weight, 1e-5), whole[20:21])
    for layout in ("misaligned", "every other"):
        assert torch.equal(rms_norm(laid_out(x, layout), weight, 1e-5), whole)
    first, second = (results(lambda *given: rms_norm(*given, 1e-5), [x, weight]) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_wrong_arguments_and_second_derivatives_get_a_clear_error(cpu):
    x, weight = torch.randn(2, 8, requires_grad=True), torch.ones(8)
    for call, message in [
        (lambda: rms_norm(x, weight[:7], 1e-5), r"must be \[8\]"),
        (lambda: rms_norm(x.double(), weight, 1e-5), "must be f16, bf16 or f32"),
        (lambda: rms_norm(x[0, 0], None, 1e-5), "at least one dimension"),
        (lambda: rms_norm(x, weight, -1.0), "eps is -1"),
        (lambda: rms_norm(x, weight, 1e-5, rounding="mistral"), "'llama' 'fp32' 'gemma'"),
        (lambda: add_rms_norm(x, x[:1], weight, 1e-5), r"residual is f32\[1, 8\]"),
    ]:
        with pytest.raises(oncejit.InvalidArgumentError, match=message):
            call()
    (first,) = torch.autograd.grad(rms_norm(x, weight, 1e-5).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no derivative"):
        (first + x).sum().backward()
