import subprocess
import sys

import pytest
import torch
from accuracy import DTYPES, LAYOUTS, assert_as_accurate, laid_out, results, seeded
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import oncejit
from oncejit.testing import count_compiles
from oncejit.torch import cross_entropy, linear_cross_entropy

OPTIONS = st.fixed_dictionaries(
    {
        "reduction": st.sampled_from(["mean", "sum", "none"]),
        "ignore_index": st.sampled_from([-100, 1]),
        "label_smoothing": st.sampled_from([0.0, 0.0, 0.125]),
        "softcap": st.sampled_from([None, None, 4.0]),
        "z_loss": st.sampled_from([0.0, 0.0, 0.0625]),
    }
)


def reference(
    logits,
    labels,
    weight=None,
    *,
    reduction="mean",
    ignore_index=-100,
    label_smoothing=0.0,
    softcap=None,
    z_loss=0.0,
):
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    weight = None if weight is None else weight.to(logits.dtype)
    loss = functional.cross_entropy(
        logits,
        labels,
        weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )
    if not z_loss:
        return loss
    counted = labels != ignore_index
    extra = z_loss * logits.logsumexp(-1).square() * counted
    count = counted.sum() if weight is None else weight[labels[counted]].sum()
    return loss + {"none": extra, "sum": extra.sum(), "mean": extra.sum() / count}[reduction]


def labels_for(tokens, classes, device, ignore_index=-100):
    labels = torch.randint(classes, (tokens,), device=device)
    labels[1::3] = ignore_index
    labels[:1] = 0
    return labels


def class_weights(classes, device):
    return torch.randint(1, 9, (classes,), device=device) / 4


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


@seeded(40)
@given(
    dtype=DTYPES,
    classes=st.sampled_from([10, 256]),
    chunk=st.sampled_from([None, 1, 5, 99]),
    layout=LAYOUTS,
    weighted=st.booleans(),
    options=OPTIONS,
)
def test_the_linear_forms_error_is_at_most_twice_pytorchs(
    device, dtype, classes, chunk, layout, weighted, options
):
    torch.manual_seed(0)
    # Eighths, so that the logits are exact in every dtype and the loss, one number, is not a matter of luck.
    hidden, weight = (
        laid_out((torch.randint(-4, 5, (rows, 16), device=device) / 4).to(dtype), layout)
        for rows in (12, classes)
    )
    labels = labels_for(12, classes, device, options["ignore_index"])
    weights = class_weights(classes, device) if weighted else None
    assert_as_accurate(
        lambda x, w: linear_cross_entropy(x, w, labels, class_weights=weights, chunk_tokens=chunk, **options),
        lambda x, w: reference(x @ w.T, labels, weights, **options),
        [hidden, weight],
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("classes", [7, 1023, 4097, 20_001])
def test_the_gradient_over_rows_of_every_alignment_is_right_in_each_element(device, dtype, classes):
    torch.manual_seed(0)
    hidden, weight = (torch.randint(-4, 5, (rows, 8), device=device) / 4 for rows in (16, classes))
    labels = torch.tensor([0] * 8 + [classes - 1] * 8, device=device)
    hidden, weight = hidden.abs(), weight.abs()  # nothing cancels in a class that is no label
    inputs = [hidden.to(dtype), weight.to(dtype)]
    found = results(lambda x, w: linear_cross_entropy(x, w, labels, chunk_tokens=16), inputs)[2]
    exact = results(lambda x, w: reference(x @ w.T, labels), [hidden.double(), weight.double()])[2]
    torch.testing.assert_close(found.double()[1:-1], exact[1:-1], rtol=0.02, atol=0)
    torch.testing.assert_close(found.double(), exact, rtol=0.02, atol=0.005)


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


@pytest.mark.parametrize(
    ("tokens", "dtype", "keeps_sums"),
    [
        (32, torch.bfloat16, False),
        (33, torch.bfloat16, True),
        (17, torch.float32, True),
        (4, torch.float16, True),
    ],
)
def test_few_tokens_keep_their_logits_rather_than_the_weights_sums(device, tokens, dtype, keeps_sums):
    hidden, weight = (
        torch.randn(rows, 16, device=device).to(dtype).requires_grad_() for rows in (tokens, 50)
    )
    loss = linear_cross_entropy(hidden, weight, labels_for(tokens, 50, device))
    kept = [(each.shape, each.dtype) for each in loss.grad_fn.saved_tensors if each is not None]
    assert ((weight.shape, torch.float32) in kept) == keeps_sums


@pytest.mark.parametrize(("dtype", "others"), [(torch.float32, 1), (torch.float16, 1), (torch.float16, 0)])
@pytest.mark.parametrize("chunk", [None, 4])
def test_a_mean_over_labels_of_no_weight_has_zero_gradients(device, dtype, others, chunk):
    hidden, weight = (torch.randn(rows, 8, device=device).to(dtype).requires_grad_() for rows in (4, 5))
    labels, weights = (
        torch.zeros(4, dtype=torch.long, device=device),
        others * torch.arange(5.0, device=device),
    )
    linear_cross_entropy(hidden, weight, labels, class_weights=weights, chunk_tokens=chunk).backward()
    assert not hidden.grad.any()
    assert not weight.grad.any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("chunk", [None, 4])
def test_no_labels_and_a_divisor_of_zero_give_zero_gradients(device, dtype, chunk):
    hidden, weight = (torch.randn(rows, 9, device=device).to(dtype).requires_grad_() for rows in (4, 5))
    labels, divisor = torch.full((4,), -100, device=device), torch.tensor(0, device=device)
    linear_cross_entropy(hidden, weight, labels, divisor=divisor, chunk_tokens=chunk).backward()
    assert not hidden.grad.any()
    assert not weight.grad.any()


@pytest.mark.parametrize(
    ("usual", "rare", "absent", "options"),
    [
        *(
            (usual, rare, usual, options)
            for usual, rare in [(1, 300), (1, 1e4), (1e6, 1e6), (1e-7, 1e-7)]
            for options in [{}, {"label_smoothing": 0.125}, {"z_loss": 1e-9}]
        ),
        (1e-5, 1e-3, 1e8, {}),
        (1e-5, 1e-3, torch.inf, {}),
        (1, 1, 1e6, {"label_smoothing": 0.125}),
    ],
)
def test_f16_gradients_are_accurate_for_class_weights_of_any_size(device, usual, rare, absent, options):
    torch.manual_seed(0)
    hidden, weight = (torch.randint(-4, 5, (rows, 16), device=device) / 4 for rows in (40, 2000))
    labels, weights = labels_for(40, 2000, device), torch.full((2000,), float(usual), device=device)
    labels[labels == 1] = 2
    weights[labels[0]], weights[1] = rare, absent
    found = results(
        lambda x, w: linear_cross_entropy(x, w, labels, class_weights=weights, chunk_tokens=16, **options),
        [hidden.half(), weight.half()],
    )
    exact = results(
        lambda x, w: reference(x @ w.T, labels, weights, **options), [hidden.double(), weight.double()]
    )
    for ours, true in zip(found, exact, strict=True):
        assert (ours - true).norm() < 1e-3 * true.norm()


def test_a_checkpoint_may_have_a_dispatch_mode_around_one_pass(device):
    hidden, weight = (torch.randn(rows, 16, device=device, requires_grad=True) for rows in (8, 50))
    labels = labels_for(8, 50, device)
    with FlopCounterMode(display=False):
        loss = checkpoint(linear_cross_entropy, hidden, weight, labels, use_reentrant=False)
    expected = torch.autograd.grad(reference(hidden @ weight.T, labels), weight)
    torch.testing.assert_close(torch.autograd.grad(loss, weight), expected)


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


def test_a_loss_scale_saves_small_f16_gradients_and_chunks_sum_in_float(device):
    torch.manual_seed(0)
    hidden, weight = (torch.randn(rows, 8, device=device).half() / 2 for rows in (400, 3000))
    labels = torch.zeros(400, device=device, dtype=torch.long)
    found = results(
        lambda x, w: linear_cross_entropy(x, w, labels, chunk_tokens=8, divisor=1e4) * 2**17, [hidden, weight]
    )[2]
    exact = results(
        lambda x, w: reference(x @ w.T, labels, reduction="sum") / 1e4 * 2**17,
        [hidden.double(), weight.double()],
    )[2]
    assert (found - exact)[1:].norm() < 1e-3 * exact[1:].norm()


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


def test_the_linear_form_joins_the_parts_of_wide_rows_in_every_chunk(device):
    hidden, weight = torch.randn(7, 4, device=device), torch.randn(64_001, 4, device=device)
    labels = labels_for(7, len(weight), device)
    options = {"reduction": "none", "label_smoothing": 0.125}
    found = linear_cross_entropy(hidden, weight, labels, chunk_tokens=3, **options)
    expected = reference(hidden.double() @ weight.double().T, labels, **options)
    torch.testing.assert_close(found, expected.float())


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


def test_autocast_casts_as_a_linear_layer_and_frozen_weights_get_no_sums(device):
    hidden, weight = (
        torch.randn(2, 3, 16, device=device, requires_grad=True),
        torch.randn(40, 16, device=device),
    )
    labels = torch.randint(40, (2, 3), device=device)
    with torch.autocast(device, torch.bfloat16):
        found = linear_cross_entropy(hidden, weight, labels, reduction="none")
        expected = functional.cross_entropy(functional.linear(hidden, weight).mT, labels, reduction="none")
    torch.testing.assert_close(found, expected.float(), rtol=1e-2, atol=1e-2)
    loss = linear_cross_entropy(hidden, weight, labels)
    assert sorted(each.numel() for each in loss.grad_fn.saved_tensors[-2:]) == [0, hidden.numel()]


def test_the_linear_form_holds_a_chunk_of_logits_and_never_waits_for_the_device(cuda):
    hidden, weight = (
        torch.randn(rows, 64, device=cuda, dtype=torch.bfloat16, requires_grad=True)
        for rows in (16384, 32000)
    )
    labels = labels_for(16384, 32000, cuda)
    linear_cross_entropy(hidden[:8], weight, labels[:8]).backward()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_sync_debug_mode("error")
    try:
        linear_cross_entropy(hidden, weight, labels).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - before < 16384 * 32000 * 2 / 4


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


@pytest.mark.parametrize("chunk", [None, 4])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_second_derivative_of_the_linear_form_is_refused_by_every_input(device, chunk, reduction):
    hidden, weight = (torch.randn(rows, 8, device=device, requires_grad=True) for rows in (4, 5))
    loss = linear_cross_entropy(
        hidden, weight, labels_for(4, 5, device), reduction=reduction, chunk_tokens=chunk
    )
    upstream = torch.ones_like(loss, requires_grad=True)
    for first in torch.autograd.grad(loss, (hidden, weight), upstream, create_graph=True):
        for by in (hidden, weight, upstream):
            with pytest.raises(NotImplementedError, match="no derivative"):
                torch.autograd.grad(first.square().sum() + by.sum(), by, retain_graph=True)
