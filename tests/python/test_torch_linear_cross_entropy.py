import pytest
import torch
from accuracy import DTYPES, LAYOUTS, assert_as_accurate, laid_out, results, seeded
from hypothesis import given
from hypothesis import strategies as st
from losses import OPTIONS, class_weights, labels_for, reference
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from oncejit.torch import linear_cross_entropy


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


def test_the_linear_form_joins_the_parts_of_wide_rows_in_every_chunk(device):
    hidden, weight = torch.randn(7, 4, device=device), torch.randn(64_001, 4, device=device)
    labels = labels_for(7, len(weight), device)
    options = {"reduction": "none", "label_smoothing": 0.125}
    found = linear_cross_entropy(hidden, weight, labels, chunk_tokens=3, **options)
    expected = reference(hidden.double() @ weight.double().T, labels, **options)
    torch.testing.assert_close(found, expected.float())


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
