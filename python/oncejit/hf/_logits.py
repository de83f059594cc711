"""Logits that are computed when somebody reads them.

They are a tensor with its true shape and its own place in the autograd graph, so DDP and FSDP hook it as they
would any output. Only the values wait. They come from a copy of the head's weight, because nothing tells
reliably that a weight has changed: a write to `.data` leaves its version alone, and FSDP frees its memory.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only


def capped(logits: Tensor, softcap: float | None) -> Tensor:
    return logits if softcap is None else torch.tanh(logits / softcap) * softcap


def _on_values(name: str) -> Any:
    """For a method that reads a tensor's memory without the dispatcher."""

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def method(self: "DeferredLogits", *args: Any, **kwargs: Any) -> Any:
        return getattr(self._values(), name)(*args, **kwargs)

    return method


class DeferredLogits(Tensor):
    _source: Callable[[], Tensor] | Tensor  # the values take the function's place, which frees its inputs

    @staticmethod
    def __new__(cls, source: Callable[[], Tensor], shape: Any, dtype: Any, device: Any) -> "DeferredLogits":
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self._source = source
        return self

    def _values(self) -> Tensor:
        if not isinstance(self._source, Tensor):
            # The reader's modes must not shape values that later readers get too.
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast(self.device.type, enabled=False),
            ):
                self._source = self._source()
        return self._source

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Wrappers copy outputs that nobody reads: accelerate to float32, DDP to find unused parameters.
        if operation in (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default):
            logits, source = args[0], args[0]._source
            stays = kwargs.get("device") in (None, logits.device)
            if callable(source) and stays and kwargs.get("memory_format") in (None, torch.preserve_format):
                dtype = kwargs.get("dtype") or logits.dtype
                return cls(lambda: source().to(dtype), logits.shape, dtype, logits.device)
        if torch.Tag.inplace_view in operation.tags:  # such as squeeze_, which must reshape the wrapper too
            with no_dispatch():
                operation(*args, **kwargs)
        args, kwargs = tree_map_only(cls, cls._values, (args, kwargs))
        return operation(*args, **kwargs)

    __dlpack__ = _on_values("__dlpack__")
    __repr__ = _on_values("__repr__")
    data_ptr = _on_values("data_ptr")
    numpy = _on_values("numpy")
    tolist = _on_values("tolist")
    untyped_storage = _on_values("untyped_storage")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().requires_grad_(self.requires_grad).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, softcap: float | None) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(hidden, weight)
        ctx.softcap = softcap
        # Unread copies of the logits must not hold the graph.
        hidden, weight = hidden.detach(), weight.detach()
        shape = (*hidden.shape[:-1], len(weight))
        return DeferredLogits(
            lambda: capped(linear(hidden, weight), softcap), shape, hidden.dtype, hidden.device
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None
        hidden, weight = ctx.saved_tensors
        if ctx.softcap is not None:
            gradient = torch.ops.aten.tanh_backward(
                gradient, torch.tanh(linear(hidden, weight) / ctx.softcap)
            )
        return (
            gradient @ weight if ctx.needs_input_grad[0] else None,
            gradient.flatten(0, -2).t() @ hidden.flatten(0, -2) if ctx.needs_input_grad[1] else None,
            None,
        )


def deferred_logits(hidden: Tensor, weight: Tensor, softcap: float | None) -> Tensor:
    """`capped(linear(hidden, weight), softcap)` with the values that both have now."""
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else hidden.dtype
    # Copied where autograd sees it, so that a second derivative reaches the originals.
    hidden, weight = hidden.to(dtype, copy=True), weight.to(dtype, copy=True)
    logits: Tensor = _Projection.apply(hidden, weight, softcap)  # type: ignore[no-untyped-call]
    return logits
