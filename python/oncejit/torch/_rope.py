from typing import Any

import torch
from torch import Tensor, empty_like
from torch._C import _any_requires_grad
from torch.autograd import forward_ad

from oncejit import _native
from oncejit._errors import InvalidArgumentError
from oncejit.torch._operation import autograd_function, define, is_traced

Pair = tuple[Tensor, Tensor]


def _allocate(q: Tensor, k: Tensor, *rest: Any) -> Pair:
    return empty_like(q), empty_like(k)


def _run(q: Tensor, k: Tensor, *rest: Any) -> Pair:
    outputs = empty_like(q), empty_like(k)
    _native.rope(q, k, *rest, *outputs)  # type: ignore[call-arg]
    return outputs


def _run_in_place(q: Tensor, k: Tensor, *rest: Any) -> Pair:
    _native.rope(q, k, *rest, q, k)  # type: ignore[call-arg]
    # Whoever saved q or k for its own gradient now gets PyTorch's error instead of a wrong result.
    torch.autograd.graph.increment_version((q, k))
    return q.detach(), k.detach()


def _save(ctx: Any, inputs: tuple[Any, ...], output: Pair) -> None:
    if ctx.needs_input_grad[2] or ctx.needs_input_grad[3]:
        raise InvalidArgumentError(
            "rope: cos and sin require a gradient, which it does not give; detach them"
        )
    ctx.save_for_backward(*inputs[2:5])
    ctx.options = inputs[5:]


def _backward(ctx: Any, q_gradient: Tensor, k_gradient: Tensor) -> tuple[Tensor | None, ...]:
    # The rotation is linear, so each derivative is the same operation in the other direction.
    interleaved, rotary_dim, backward = ctx.options
    q, k = _rope(q_gradient, k_gradient, *ctx.saved_tensors, interleaved, rotary_dim, not backward)
    return q, k, None, None, None, None, None, None


_rope = define(
    "rope(Tensor q, Tensor k, Tensor cos, Tensor sin, Tensor? positions, bool interleaved, SymInt? rotary_dim, "
    "bool backward) -> (Tensor, Tensor)",
    _allocate,
    _run,
    _save,
    _backward,
)
_rope_in_place = autograd_function("rope_in_place", _run_in_place, _save, _backward)


def rope(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    positions: Tensor | None = None,
    rotary_dim: int | None = None,
    inplace: bool = False,
) -> Pair:
    """Applies rotary position embedding to q and k, in one launch.

    Args:
        q, k: `[batch, heads, seq, head_dim]`, with any strides. They may differ in heads.
        cos, sin: `[seq, width]`, `[1, seq, width]` or `[batch, seq, width]`; with `positions`, `[rows, width]`.
        interleaved: Pairs are neighbouring columns, rather than half the rotary width apart.
        positions: Each token's row of the tables: `[seq]`, `[1, seq]` or `[batch, seq]`.
        rotary_dim: How many columns rotate. By default the tables' width; twice that means that they hold one
            value for each pair.
        inplace: Overwrites q and k. Go on with the tensors that are returned: only they carry the gradient.
    """
    outputs: Pair
    if not inplace:
        outputs = _rope(q, k, cos, sin, positions, interleaved, rotary_dim, False)
    elif (
        is_traced(q, k, cos, sin, positions) or forward_ad._current_level >= 0 or _any_requires_grad(cos, sin)
    ):
        # A derivative that it cannot give is refused here, before q and k are overwritten.
        outputs = _rope(q, k, cos, sin, positions, interleaved, rotary_dim, False)
        with torch.no_grad():
            q.copy_(outputs[0])
            k.copy_(outputs[1])
    else:
        run = _rope_in_place if torch.is_grad_enabled() else _run_in_place
        outputs = run(q, k, cos, sin, positions, interleaved, rotary_dim, False)
    return outputs
