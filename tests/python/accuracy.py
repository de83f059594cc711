"""Judges an operation against float64, beside PyTorch's own operation in the same dtype."""

import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

DTYPES = st.sampled_from([torch.float16, torch.bfloat16, torch.float32])
LAYOUTS = st.sampled_from(["dense", "transposed", "sliced", "misaligned", "every other"])


def seeded(examples):
    return settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def laid_out(values, layout):
    """The same values, lying in memory another way."""
    width = values.shape[-1]
    if layout == "transposed":
        room = values.transpose(0, -2 if values.dim() > 2 else -1)
        view = torch.empty(room.shape, dtype=values.dtype, device=values.device).transpose(
            0, -2 if values.dim() > 2 else -1
        )
    else:
        columns = {
            "dense": slice(0, width),
            "sliced": slice(8, width + 8),
            "misaligned": slice(1, width + 1),
            "every other": slice(0, 2 * width, 2),
        }[layout]
        room = width if layout == "dense" else 2 * width + 16
        view = values.new_full((*values.shape[:-1], room), torch.nan)[..., columns]
    return view.copy_(values)


def results(function, tensors, upstream_layout="dense"):
    """The outputs, and the gradients under upstream values that every dtype holds exactly."""
    tensors = [each.detach().requires_grad_() for each in tensors]
    before = [each.clone() for each in tensors]
    outputs = function(*tensors)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    upstream = [
        (torch.randint(-16, 17, out.shape, generator=generator) / 8 + 1 / 16).to(out) for out in outputs
    ]
    upstream = [laid_out(each, upstream_layout) if each.dim() else each for each in upstream]
    before += [each.clone() for each in upstream]
    gradients = torch.autograd.grad(outputs, tensors, upstream, retain_graph=True)
    again = torch.autograd.grad(outputs, tensors, upstream)
    torch.testing.assert_close(
        [*again, *tensors, *upstream], [*gradients, *before], rtol=0, atol=0, equal_nan=True
    )
    return [each.detach() for each in (*outputs, *gradients)]


def assert_as_accurate(ours, theirs, tensors, upstream_layout="dense"):
    exact = results(theirs, [each.double() for each in tensors])
    pairs = zip(results(ours, tensors, upstream_layout), results(theirs, tensors), exact, strict=True)
    for number, (our, their, true) in enumerate(pairs):
        # On a handful of values PyTorch may be exact by luck, so one rounding is always allowed.
        allowed = 2 * (their - true).norm() + torch.finfo(our.dtype).eps * true.norm()
        assert our.shape == true.shape
        assert (our - true).norm() <= allowed, f"result {number}"
