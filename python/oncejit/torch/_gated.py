from typing import Any, Literal

from torch import Tensor, empty_like

from oncejit import _native
from oncejit._errors import InvalidArgumentError
from oncejit.torch._operation import define


def _halves(packed: Tensor) -> tuple[Tensor, ...]:
    if packed.dim() == 0 or packed.shape[-1] % 2:
        raise InvalidArgumentError(
            f"gate is {list(packed.shape)}, but with no up its last dimension must be even, to hold both"
        )
    return packed.chunk(2, -1)


def _allocate(gate: Tensor, up: Tensor | None, activation: str) -> Tensor:
    return empty_like(_halves(gate)[0] if up is None else gate)


def _run(gate: Tensor, up: Tensor | None, activation: str) -> Tensor:
    if up is None:
        gate, up = _halves(gate)
    out = empty_like(gate)
    _native.gated(gate, up, activation, out)
    return out


def _allocate_gradients(gate: Tensor, up: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    return (empty_like(gate),) if up is None else (empty_like(gate), empty_like(up))


def _run_backward(
    gate: Tensor, up: Tensor | None, out_gradient: Tensor, activation: str
) -> tuple[Tensor, ...]:
    parts = gradients = _allocate_gradients(gate, up)
    if up is None:
        (gate, up), parts = _halves(gate), _halves(gradients[0])
    _native.gated_backward(gate, up, out_gradient, activation, *parts)
    return gradients


_gradients = define(
    "gated_backward(Tensor gate, Tensor? up, Tensor out_gradient, str activation) -> Tensor[]",
    _allocate_gradients,
    _run_backward,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], inputs[1])
    ctx.activation = inputs[2]


def _backward(ctx: Any, out_gradient: Tensor) -> tuple[Tensor | None, ...]:
    gradients = _gradients(*ctx.saved_tensors, out_gradient, ctx.activation)
    return gradients[0], gradients[1] if len(gradients) > 1 else None, None


_gated = define("gated(Tensor gate, Tensor? up, str activation) -> Tensor", _allocate, _run, _save, _backward)


def swiglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`. With no `up`, the two are the halves of `gate`'s last dimension."""
    out: Tensor = _gated(gate, up, "silu")
    return out


def geglu(gate: Tensor, up: Tensor | None = None, *, approximate: Literal["tanh", "none"] = "tanh") -> Tensor:
    """`gelu(gate, approximate) * up`. With no `up`, the two are the halves of `gate`'s last dimension."""
    if approximate not in ("tanh", "none"):
        raise InvalidArgumentError(f"geglu: approximate is {approximate!r}, but must be 'tanh' or 'none'")
    out: Tensor = _gated(gate, up, "gelu_tanh" if approximate == "tanh" else "gelu_erf")
    return out
