import subprocess
import sys

import pytest
import torch
from accuracy import DTYPES, LAYOUTS, assert_as_accurate, laid_out, results, seeded
from hypothesis import given
from hypothesis import strategies as st
from losses import OPTIONS, class_weights, labels_for, reference
from torch.nn import functional

import oncejit
from oncejit.testing import count_compiles
from oncejit.torch import cross_entropy, linear_cross_entropy


@seeded(60)
@given(
    dtype=DTYPES,
    classes=st.sampled_from([2, 10, 64, 1001, 9000, 64000, 96013]),
    layout=LAYOUTS,
    weighted=st.booleans(),
    options=OPTIONS,
)
def test_the_error_is_at_most_twice_pytorchs(device, dtype, classes, layout, weighted, options):
    torch.manual_seed(0)
    logits = laid_out(3 * torch.randn(11, classes, device=device, dtype=dtype), layout)
    labels = labels_for(11, classes, device, options["ignore_index"])
    weight = class_weights(classes, device) if weighted else None
    assert_as_accurate(
        lambda x: cross_entropy(x, labels, weight, **options),
        lambda x: reference(x, labels, weight, **options),
        [logits],
        layout,
    )


def both_forms(logits, labels, **options):
    """The loss and the logits' gradient, directly and through an identity matrix."""
    eye = torch.eye(logits.shape[1], device=logits.device, dtype=logits.dtype)
    yield results(lambda x: cross_entropy(x, labels, **options), [logits])
    yield results(lambda x: linear_cross_entropy(x, eye, labels, **options), [logits])


@pytest.mark.parametrize("tokens", [0, 4])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_every_label_ignored_gives_pytorchs_loss_and_zero_gradients(device, tokens, reduction):
    logits, labels = torch.randn(tokens, 8, device=device), torch.full((tokens,), -100, device=device)
    expected = [functional.cross_entropy(logits, labels, reduction=reduction), torch.zeros_like(logits)]
    for found in both_forms(logits, labels, reduction=reduction):
        torch.testing.assert_close(found, expected, equal_nan=True)
    for chunk in (None, 4):
        weight = torch.randn(5, 8, device=device, requires_grad=True)
        linear_cross_entropy(logits, weight, labels, reduction=reduction, chunk_tokens=chunk).sum().backward()
        assert not weight.grad.any()


@pytest.mark.parametrize("layout", ["dense", "misaligned"])
def test_the_blocks_that_share_a_long_row_write_all_of_its_gradient(device, layout):
    logits = laid_out(torch.randn(3, 70_001, device=device), layout)
    labels = torch.tensor([0, -100, 70_000], device=device)
    found = results(lambda x: cross_entropy(x, labels), [logits])[1]
    exact = results(lambda x: reference(x, labels), [logits.double()])[1]
    torch.testing.assert_close(found.double(), exact, rtol=1e-4, atol=0)


def test_a_divisor_takes_the_place_of_the_count(device):
    logits, labels = torch.randn(6, 8, device=device), labels_for(6, 8, device)
    expected = results(lambda x: functional.cross_entropy(x, labels, reduction="sum") / 20, [logits])
    for divisor in (20, torch.tensor(20, device=device)):
        for found in both_forms(logits, labels, divisor=divisor):
            torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("classes", [5000, 100_000, 1_100_000], ids=["one part", "three", "the most"])
def test_minus_infinity_and_large_logits_are_right(device, classes):
    logits = torch.randn(4, classes, device=device) + torch.tensor([[0], [1e4], [-1e4], [0]], device=device)
    logits[:, 3:-500] = -torch.inf
    labels = torch.tensor([0, classes - 1, 1, 2], device=device, dtype=torch.int32)
    for cap in (None, 30.0):
        assert_as_accurate(
            lambda x, cap=cap: cross_entropy(x, labels, reduction="none", softcap=cap),
            lambda x, cap=cap: reference(x, labels.long(), reduction="none", softcap=cap),
            [logits],
        )


def test_label_smoothing_is_accurate_when_all_logits_share_a_large_offset(device):
    torch.manual_seed(0)
    logits, labels = torch.randn(16, 500, device=device) + 1e4, torch.arange(16, device=device)
    options = {"reduction": "none", "label_smoothing": 0.5}
    assert_as_accurate(
        lambda x: cross_entropy(x, labels, **options), lambda x: reference(x, labels, **options), [logits]
    )


def test_a_confident_tokens_gradient_is_formed_in_float(device):
    logits = torch.tensor([[8.0, 0.0]], device=device, dtype=torch.bfloat16, requires_grad=True)
    cross_entropy(logits, torch.tensor([0], device=device)).backward()
    torch.testing.assert_close(
        logits.grad.float().cpu(), torch.tensor([[-3.3535e-4, 3.3535e-4]]), rtol=0.01, atol=0
    )


def test_it_takes_pytorchs_other_ranks_and_any_token_count_with_one_kernel(device):
    torch.manual_seed(0)
    with count_compiles() as seen:
        for shape in [(5,), (2, 5, 3), (2, 5, 3, 2), (66_000, 3), (2, 130_000)]:
            logits = torch.randn(shape, device=device)
            labels = torch.randint(3, shape[:1] + shape[2:] if len(shape) > 1 else (), device=device)
            for reduction in ("none", "mean"):
                found = cross_entropy(logits, labels, reduction=reduction)
                torch.testing.assert_close(
                    found, functional.cross_entropy(logits.double(), labels, reduction=reduction).float()
                )
    assert seen.specializations == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("classes", [1001, 64_001])
def test_a_tokens_loss_depends_on_neither_its_neighbours_nor_its_layout(device, classes, dtype):
    logits, labels = torch.randn(9, classes, device=device).to(dtype), torch.arange(9, device=device)
    whole = cross_entropy(logits, labels, reduction="none")
    assert torch.equal(cross_entropy(laid_out(logits, "every other"), labels, reduction="none"), whole)
    assert torch.equal(cross_entropy(logits[5:6].clone(), labels[5:6], reduction="none"), whole[5:6])


def test_a_wide_row_leaves_nothing_unwritten_in_the_outputs(device):
    hidden, weight = torch.randn(3, 4, device=device), torch.randn(64_001, 4, device=device)
    objective = labels_for(3, len(weight), device), None, "mean", -100, 0.0, None, 0.0
    calls = {
        torch.ops.oncejit.cross_entropy.default: ((hidden @ weight.T).requires_grad_(),),
        torch.ops.oncejit.linear_cross_entropy.default: (hidden, weight, False, False, None, 2),
    }
    for operation, inputs in calls.items():
        assert operation(*inputs, *objective)[1].shape == (4 * 3 + 1,)
        torch.library.opcheck(operation, (*inputs, *objective))


@pytest.mark.parametrize("label", [-1, 8, 2**32])
def test_a_label_outside_the_classes_is_an_assertion(cpu, label):
    with pytest.raises(oncejit.DeviceError, match="neither a class nor ignore_index"):
        cross_entropy(torch.randn(2, 8), torch.tensor([0, label]))


def test_a_gpu_prints_that_assertion(cuda):
    # It ends the context, so it takes a process of its own.
    program = "import torch, oncejit.torch as o; o.cross_entropy(torch.ones(1, 8).cuda(), torch.tensor([8]).cuda()).item()"
    errors = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    ).stderr
    assert "neither a class nor ignore_index" in errors
    assert "device-side assert" in errors


def test_wrong_arguments_and_second_derivatives_get_a_clear_error(cpu):
    x, labels = torch.randn(2, 8, requires_grad=True), torch.tensor([0, 1])
    for call, message in [
        (lambda: cross_entropy(x[None], labels[None]), "flatten the batch"),
        (lambda: cross_entropy(x, x.softmax(-1)), "not probabilities"),
        (lambda: torch.autocast(cpu)(linear_cross_entropy)(x.double(), x.double(), labels), "hidden is f64"),
        (lambda: cross_entropy(x, labels.float()), "of i32 or i64"),
        (lambda: cross_entropy(x, labels, torch.ones(7)), r"must be \[8\]"),
        (lambda: cross_entropy(x, labels, reduction="max"), "'mean' 'sum' 'none'"),
        (lambda: cross_entropy(x, labels, label_smoothing=2), "from 0 to 1"),
        (lambda: cross_entropy(x, labels, softcap=0), "must be positive"),
        (lambda: cross_entropy(x, labels, reduction="none", divisor=2), "cannot be 'none'"),
        (lambda: linear_cross_entropy(x, torch.ones(3, 7), labels), r"\[classes, width\] of one dtype"),
        (lambda: linear_cross_entropy(x, x, labels[:1]), r"labels is \[1\]"),
    ]:
        with pytest.raises(oncejit.InvalidArgumentError, match=message):
            call()
    for loss in (cross_entropy(x, labels), linear_cross_entropy(x, torch.ones(3, 8), labels)):
        (first,) = torch.autograd.grad(loss, x, create_graph=True)
        with pytest.raises(NotImplementedError, match="no derivative"):
            (first + x).sum().backward()
