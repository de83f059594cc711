from typing import Any, Literal

import torch
from torch import Tensor, empty_like

from oncejit import _native
from oncejit.torch._operation import define

Rounding = Literal["llama", "fp32", "gemma"]
Gradients = tuple[Tensor | None, ...]

_DEFAULT_EPS = torch.finfo(torch.float32).eps  # what torch.nn.RMSNorm takes None for, in all three dtypes


def _allocate_gradients(x: Tensor, weight: Tensor | None, for_weight: bool, *rest: Any) -> tuple[Tensor, ...]:
    return (empty_like(x), empty_like(weight)) if for_weight and weight is not None else (empty_like(x),)


def _run_backward(x: Tensor, weight: Tensor | None, for_weight: bool, *rest: Any) -> tuple[Tensor, ...]:
    gradients = _allocate_gradients(x, weight, for_weight)
    workspace = x.new_empty(_native.rms_norm_workspace_size(x), dtype=torch.float32)
    _native.rms_norm_backward(x, weight, *rest, workspace, gradients[0], gradients[1] if for_weight else None)  # type: ignore[call-arg]
    return gradients


_gradients = define(
    "rms_norm_backward(Tensor x, Tensor? weight, bool for_weight, Tensor out_gradient, Tensor? sum_gradient, "
    "float eps, str rounding) -> Tensor[]",
    _allocate_gradients,
    _run_backward,
)


def _run(x: Tensor, weight: Tensor | None, eps: float, rounding: str) -> Tensor:
    out = empty_like(x)
    _native.rms_norm(x, weight, eps, rounding, out, None, None)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], inputs[1])
    ctx.options = inputs[2:]


def _backward(ctx: Any, out_gradient: Tensor, sum_gradient: Tensor | None = None) -> Gradients:
    for_weight = ctx.needs_input_grad[1]
    gradients = _gradients(*ctx.saved_tensors, for_weight, out_gradient, sum_gradient, *ctx.options)
    return gradients[0], gradients[1] if for_weight else None, None, None


_rms_norm = define(
    "rms_norm(Tensor x, Tensor? weight, float eps, str rounding) -> Tensor",
    lambda x, *rest: empty_like(x),
    _run,
    _save,
    _backward,
)


def _run_with_residual(
    x: Tensor, weight: Tensor | None, eps: float, rounding: str, residual: Tensor
) -> tuple[Tensor, Tensor]:
    out, total = empty_like(x), empty_like(x)
    _native.rms_norm(x, weight, eps, rounding, out, residual, total)
    return out, total


def _save_with_residual(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], inputs[1])
    ctx.options = inputs[2:4]


def _backward_with_residual(ctx: Any, out_gradient: Tensor, sum_gradient: Tensor) -> Gradients:
    gradients = _backward(ctx, out_gradient, sum_gradient)
    return *gradients, gradients[0]


_add_rms_norm = define(
    "add_rms_norm(Tensor x, Tensor? weight, float eps, str rounding, Tensor residual) -> (Tensor, Tensor)",
    lambda x, *rest: (empty_like(x), empty_like(x)),
    _run_with_residual,
    _save_with_residual,
    _backward_with_residual,
)


def rms_norm(x: Tensor, weight: Tensor | None, eps: float | None, *, rounding: Rounding = "llama") -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last dimension, in x's dtype whatever the weight's is.

    `rounding` says how the normalized row meets the weight: "llama" rounds it to x's dtype first, "fp32" rounds
    only the product, and "gemma" does that with `1 + weight`.
    """
    out: Tensor = _rms_norm(x, weight, _DEFAULT_EPS if eps is None else eps, rounding)
    return out


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None, eps: float | None, *, rounding: Rounding = "llama"
) -> tuple[Tensor, Tensor]:
    """`rms_norm(x + residual, ...)` and `x + residual`, in one launch.

    Where the two differ in dtype, as under autocast, they are first promoted as their sum would be.
    """
    if x.dtype != residual.dtype:
        dtype = torch.promote_types(x.dtype, residual.dtype)
        x, residual = x.to(dtype), residual.to(dtype)
    outputs: tuple[Tensor, Tensor] = _add_rms_norm(
        x, weight, _DEFAULT_EPS if eps is None else eps, rounding, residual
    )
    return outputs
