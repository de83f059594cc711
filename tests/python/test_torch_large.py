"""Tensors of more than 2**31 elements. Each is judged at its two ends."""

import pytest
import torch
from torch.nn import functional

from oncejit.torch import cross_entropy, rms_norm, swiglu

ROWS, WIDTH = 2**16 + 5, 2**15

CASES = {
    "rms_norm": (
        lambda x, labels: rms_norm(x, None, 1e-6),
        lambda x, labels: functional.rms_norm(x, (WIDTH,), eps=1e-6),
    ),
    "swiglu": (
        lambda x, labels: swiglu(x),
        lambda x, labels: functional.silu(x[:, : WIDTH // 2]) * x[:, WIDTH // 2 :],
    ),
    "cross_entropy": (
        lambda x, labels: cross_entropy(x, labels, reduction="none"),
        lambda x, labels: functional.cross_entropy(x, labels, reduction="none"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_last_rows_are_right(cuda, name):
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs a GPU with 20 GiB free")
    ours, theirs = CASES[name]
    x = torch.randn(ROWS, WIDTH, device=cuda, dtype=torch.bfloat16, requires_grad=True)
    labels = torch.randint(WIDTH, (ROWS,), device=cuda)
    out = ours(x, labels)
    upstream = torch.randn_like(out)
    (gradient,) = torch.autograd.grad(out, x, upstream)

    ends = [0, ROWS - 6, ROWS - 1]
    sample = x.detach()[ends].float().requires_grad_()
    expected = theirs(sample, labels[ends])
    torch.testing.assert_close(
        (out[ends].float(), gradient[ends].float()),
        (expected, *torch.autograd.grad(expected, sample, upstream[ends].float())),
        rtol=1e-2,
        atol=1e-5,
    )
    del x, out, upstream, gradient
    torch.cuda.empty_cache()
