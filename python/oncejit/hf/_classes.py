"""Gives one module another `forward`, by moving it to a subclass of the same name.

A method bound to the instance would tie it into a reference cycle, be lost in pickling and point replicas at
the wrong weights. A class has none of these faults, and torch.compile notices when it changes.
"""

import inspect
from collections.abc import Callable, Hashable
from functools import cache
from types import MethodType
from typing import Any

from torch.nn import Module
from torch.nn.modules import module as hooks

Forward = Callable[..., Any]
Maker = Callable[..., Forward]  # makes a forward from transformers' class and some options


def original_of(cls: type) -> type:
    original: type = vars(cls).get("_oncejit_original", cls)
    return original


def names_used(cls: Any) -> frozenset[str]:
    """The attributes and globals in the class's forward. They tell a known computation from a changed one."""
    return frozenset(inspect.unwrap(cls.forward).__code__.co_names)


def is_bare(module: Module) -> bool:
    """Whether calling the module runs its class's forward and nothing else. Hooks can come at any time."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or hooks._global_forward_hooks
        or hooks._global_forward_pre_hooks
        or hooks._global_backward_hooks
        or hooks._global_backward_pre_hooks
    )


def _blank(*recipe: Any) -> object:
    return object.__new__(subclass(*recipe))


@cache
def subclass(original: Any, make: Maker, *options: Hashable) -> type:
    forward: Any = make(original, *options)
    # The Trainer and generate read the signature. With __wrapped__, accelerate would unwrap the patch away.
    forward.__signature__ = inspect.signature(original.forward)
    forward.__doc__ = original.forward.__doc__

    def reduce(self: Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (original, make, *options), self.__getstate__()  # type: ignore[no-untyped-call]

    members = {"forward": forward, "__reduce_ex__": reduce, "_oncejit_original": original}
    return type(original.__name__, (original,), members | {"__module__": original.__module__})


def _is_sharded(cls: type) -> bool:
    """fully_shard also moves a module to a class of its own, whose bases are FSDPModule and the old class."""
    return len(cls.__bases__) == 2 and cls.__bases__[0].__name__ == "FSDPModule"


def class_of(module: Module) -> Any:
    cls = type(module)
    return cls.__bases__[1] if _is_sharded(cls) else cls


def has_own_forward(module: Module) -> bool:
    """Whether the instance hides its class's forward. accelerate's hooks do not: they call `_old_forward`."""
    bound = vars(module).get("_old_forward", vars(module).get("forward"))
    return bound is not None and getattr(bound, "__func__", None) is not type(module).forward


def move(module: Module, target: Any) -> None:
    cls = type(module)
    if _is_sharded(cls):
        # Newer layers give each subclass a forward that wraps its base's, which would be the old one.
        members = {name: member for name, member in vars(cls).items() if name != "forward"}
        target = type(cls.__name__, (cls.__bases__[0], target), members)
    for name in ("forward", "_old_forward"):
        if getattr(vars(module).get(name), "__func__", None) is cls.forward:
            vars(module)[name] = MethodType(target.forward, module)
    module.__class__ = target
