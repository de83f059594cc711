"""Ties a native operation to PyTorch, by the cheapest way that is right for each call.

A registered operation serves every tracer, but costs several launches' time in eager mode. So plain eager calls
go round the dispatcher: through a bare autograd Function, or straight to the kernel where no gradient is wanted.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _get_tracing_state,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from oncejit._errors import InvalidArgumentError

_library = torch.library.Library("oncejit", "DEF")  # type: ignore[no-untyped-call]
_USUAL = frozenset((Tensor, torch.nn.Parameter, type(None), bool, int, float, str))
_DIRECT, _RECORDED, _TRACED = range(3)

Save = Callable[[Any, tuple[Any, ...], Any], None]


def autograd_function(
    name: str, run: Callable[..., Any], save: Save, backward: Callable[..., Any]
) -> Callable[..., Any]:
    """Gives `run` with a gradient. It must not be called under a functorch transform."""

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = run(*inputs)
        save(ctx, inputs, output)
        return output

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"oncejit_{name}", (torch.autograd.Function,), members)
    # Each direction has a Python wrapper that only finds the method, and costs as much as the launch.
    function._backward_cls.apply = backward
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def _way_for(inputs: tuple[Any, ...]) -> int:
    if _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _get_tracing_state():
        return _TRACED
    if not _USUAL.issuperset(map(type, inputs)) and any(
        isinstance(each, Tensor) and type(each) not in _USUAL for each in inputs
    ):
        return _TRACED
    return _RECORDED if is_grad_enabled() and _any_requires_grad(*inputs) else _DIRECT


def is_traced(*inputs: Any) -> bool:
    """Whether something other than autograd wants to see the call: a compiler, a mode or a tensor subclass."""
    return is_dynamo_compiling() or _way_for(inputs) == _TRACED


def define(
    schema: str,
    allocate: Callable[..., Any],
    run: Callable[..., Any],
    save: Save | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Registers `torch.ops.oncejit.NAME`, and gives the function to call it by, with positional arguments.

    `allocate` makes the outputs and `run` makes and fills them. `save` and `backward` are as for
    `torch.library.register_autograd`; without them, a derivative is an error. PyTorch takes no derivative for an
    operation that writes to an input, so its caller must refuse inputs that want one.
    """
    name = schema.partition("(")[0]

    def refuse_derivative(ctx: Any, *gradients: Tensor) -> None:
        which = "a second one" if name.endswith("backward") else "training"
        raise NotImplementedError(
            f"oncejit's {name} has no derivative, so {which} needs PyTorch's own operation"
        )

    save = save or (lambda ctx, inputs, output: None)
    backward = backward or refuse_derivative
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
    _library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"oncejit::{name}", allocate, lib=_library)
    if "!" not in schema:
        torch.library.register_autograd(f"oncejit::{name}", backward, setup_context=save, lib=_library)
    registered = getattr(torch.ops.oncejit, name).default
    ways = {_DIRECT: run, _RECORDED: autograd_function(name, run, save, backward), _TRACED: registered}

    def call(*inputs: Any) -> Any:
        if is_dynamo_compiling():
            return registered(*inputs)
        if forward_ad._current_level >= 0:  # both other ways would drop the tangents
            raise InvalidArgumentError(
                f"{name}: forward-mode derivatives are not supported; use reverse mode"
            )
        return ways[_way_for(inputs)](*inputs)

    return call
