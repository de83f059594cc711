from typing import Any

import torch
from torch import Tensor

from oncejit import _native
from oncejit._errors import InvalidArgumentError
from oncejit.torch._cross_entropy import (
    OBJECTIVE,
    Reduction,
    allocate_loss,
    drop_scratch,
    finished,
    loss_of_rows,
    objective_of,
)
from oncejit.torch._operation import define

Outputs = tuple[Tensor, Tensor, Tensor, Tensor]


def _multiply_in_float(left: Tensor, right: Tensor, out: Tensor, accumulate: bool) -> None:
    if left.dtype == torch.float32 or left.is_cpu:  # only GPUs have products that widen
        torch.addmm(out, left.float(), right.float(), beta=int(accumulate), out=out)
    else:
        torch.addmm(out, left, right, torch.float32, beta=int(accumulate), out=out)


def _allocate(
    hidden: Tensor,
    weight: Tensor,
    for_hidden: bool,
    for_weight: bool,
    upstream: Tensor | None,
    chunk: int | None,
    *objective: Any,
    classes: int = 0,
) -> Outputs:
    """The loss, the statistics, and the sums for each gradient that is wanted."""
    return (
        *allocate_loss(hidden, *objective, classes=classes),
        hidden.new_empty(hidden.shape if for_hidden else 0, dtype=torch.float32),
        hidden.new_empty(weight.shape if for_weight else 0, dtype=torch.float32),
    )


def _run(
    hidden: Tensor,
    weight: Tensor,
    for_hidden: bool,
    for_weight: bool,
    upstream: Tensor | None,
    chunk: int | None,
    *objective: Any,
) -> Outputs:
    outputs = loss, statistics, hidden_sums, weight_sums = _allocate(
        hidden, weight, for_hidden, for_weight, upstream, chunk, *objective, classes=len(weight)
    )
    logits = hidden.new_empty(
        min(chunk, max(len(hidden), 1)) if chunk else _native.chunk_tokens(len(hidden)), len(weight)
    )

    def multiply(kind: str, first: int, count: int, accumulate: bool) -> None:
        rows = slice(first, first + count)
        if kind == "logits":
            torch.mm(hidden[rows], weight.t(), out=logits[:count])
        elif kind == "hidden_gradient":
            _multiply_in_float(logits[:count], weight, hidden_sums[rows], accumulate)
        else:
            _multiply_in_float(logits[:count].t(), hidden[rows], weight_sums, accumulate)

    with torch.no_grad():
        _native.linear_cross_entropy(
            hidden,
            weight,
            logits,
            loss,
            statistics,
            hidden_sums if for_hidden else None,
            weight_sums if for_weight else None,
            upstream,
            multiply,
            _native.objective(*objective),
        )
    drop_scratch(statistics, hidden)
    return outputs


def _run_backward(
    source: Tensor, other: Tensor, upstream: Tensor, reduced: bool, sums: Tensor, statistics: Tensor
) -> Tensor:
    gradient = source.new_empty(source.shape)
    _native.linear_cross_entropy_backward(sums, statistics, upstream if reduced else None, gradient)
    return gradient


# It takes all that the sums depend on, so that a second derivative is an error rather than a silent zero.
_gradient = define(
    "linear_cross_entropy_backward(Tensor source, Tensor other, Tensor upstream, bool reduced, Tensor sums, "
    "Tensor statistics) -> Tensor",
    lambda source, *rest: source.new_empty(source.shape),
    _run_backward,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:2], *inputs[6:8], *output[1:])
    ctx.summed, ctx.chunk, ctx.options = inputs[2:4], inputs[5], inputs[8:]


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    hidden, weight, labels, class_weights, statistics, *sums = ctx.saved_tensors
    wanted = tuple(ctx.needs_input_grad[:2]) if upstream is not None else (False, False)
    reduced = ctx.options[0] != "none"
    for_each_token = None if reduced else upstream
    if any(want and not summed for want, summed in zip(wanted, ctx.summed, strict=True)):
        with torch.no_grad():
            _, statistics, *sums = _linear_cross_entropy(
                hidden, weight, *wanted, for_each_token, ctx.chunk, labels, class_weights, *ctx.options
            )
    gradients = [
        _gradient(*operands, upstream, reduced, each, statistics) if want else None
        for operands, each, want in zip(((hidden, weight), (weight, hidden)), sums, wanted, strict=True)
    ]
    return *gradients, *[None] * 11


_linear_cross_entropy = define(
    "linear_cross_entropy(Tensor hidden, Tensor weight, bool for_hidden, bool for_weight, Tensor? upstream, "
    f"SymInt? chunk, {OBJECTIVE}) -> (Tensor, Tensor, Tensor, Tensor)",
    _allocate,
    _run,
    _save,
    _backward,
)


def _keeps_logits(rows: Tensor, weight: Tensor) -> bool:
    """Whether the logits and their gradient are one chunk, and take less memory and time than the weight's sums.

    f16 needs the sums to keep small gradients, and a tracer must not see a choice by shape. A dispatch mode
    changes nothing, since checkpointing may run one of its two passes under one.
    """
    return (
        not (
            torch.compiler.is_dynamo_compiling() or type(rows) is not Tensor or torch._C._get_tracing_state()
        )
        and torch.is_grad_enabled()
        and weight.requires_grad
        and rows.dtype == weight.dtype in (torch.bfloat16, torch.float32)
        and (rows.device, rows.shape[1]) == (weight.device, weight.shape[1])
        and _native.chunk_tokens(len(rows)) == len(rows)
        and len(rows) * rows.itemsize <= 4 * rows.shape[1]
    )


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    class_weights: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0,
    softcap: float | None = None,
    z_loss: float = 0,
    divisor: Tensor | float | None = None,
    chunk_tokens: int | None = None,
) -> Tensor:
    """`cross_entropy(hidden @ weight.T, labels)`, holding only a chunk of the logits at a time.

    Args:
        hidden: `[..., width]`, with `labels` of `[...]`.
        weight: `[classes, width]`. Under autocast both are cast as a linear layer's would be.
        chunk_tokens: How many tokens' logits to hold. By default at most 2,048.
    """
    if hidden.dim() == 0 or weight.dim() != 2 or labels.shape != hidden.shape[:-1]:
        raise InvalidArgumentError(
            f"linear_cross_entropy: hidden is {list(hidden.shape)}, weight is {list(weight.shape)} and labels is "
            f"{list(labels.shape)}, but they must be [..., width], [classes, width] and [...]"
        )
    if chunk_tokens is not None and chunk_tokens < 1:
        raise InvalidArgumentError(
            f"linear_cross_entropy: chunk_tokens is {chunk_tokens}, but must be at least 1"
        )
    # Autocast leaves float64 alone, which is then refused rather than narrowed.
    if torch.is_autocast_enabled(hidden.device.type) and torch.float64 not in (hidden.dtype, weight.dtype):
        dtype = torch.get_autocast_dtype(hidden.device.type)
        hidden, weight = hidden.to(dtype), weight.to(dtype)
    objective = objective_of(
        labels, class_weights, reduction, divisor is not None, ignore_index, label_smoothing, softcap, z_loss
    )
    rows = hidden.reshape(labels.numel(), hidden.shape[-1])
    if chunk_tokens is None and _keeps_logits(rows, weight):
        logits = torch.nn.functional.linear(rows, weight)
        return finished(loss_of_rows(logits, *objective)[0], labels, reduction, divisor)
    # A reduced loss's gradients are summed while the logits are at hand. An unreduced one's must wait for backward.
    early = torch.is_grad_enabled() and reduction != "none"
    loss = _linear_cross_entropy(
        rows,
        weight,
        early and hidden.requires_grad,
        early and weight.requires_grad,
        None,
        chunk_tokens,
        *objective,
    )[0]
    return finished(loss, labels, reduction, divisor)
