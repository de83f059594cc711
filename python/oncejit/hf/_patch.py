import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from torch.nn import Module

from oncejit._errors import InvalidArgumentError
from oncejit.hf import _plan
from oncejit.hf._classes import class_of, move, original_of, subclass
from oncejit.hf._families import FAMILIES, Family
from oncejit.hf._report import Report
from oncejit.hf._warm import Need, Warmer

OPERATIONS = ("rope", "rms_norm", "add_rms_norm", "swiglu", "geglu", "cross_entropy", "linear_cross_entropy")

# A part's class, the names that it goes by in its parent, and the operations that it can run.
_PARTS = (
    ("DecoderLayer", r"\d+", {"add_rms_norm"}),
    ("Attention", r"self_attn", {"rope"}),
    ("MLP", r"mlp", {"swiglu", "geglu"}),
    ("RMSNorm", r"\w*norm", {"rms_norm"}),
)

Candidate = tuple[Module, Callable[[], _plan.Plan]]


def _parts(
    stack: Any, family: Family, operations: Collection[str], layers: Collection[int] | None
) -> Iterator[Candidate]:
    """The modules that were asked for. A wrapper gives way to the part inside it; a stranger in a part's place stays."""
    for name, module in stack.named_modules():
        path = name.split(".")
        if layers is not None and path[0] == "layers" and path[1:] and int(path[1]) not in layers:
            continue
        for suffix, place, offered in _PARTS:
            if offered.isdisjoint(operations):
                continue
            in_place = re.fullmatch(place, path[-1]) and (suffix != "DecoderLayer" or len(path) == 2)
            if not family.find(module, suffix) and (
                not in_place or any(family.find(each, suffix) for each in module.modules())
            ):
                continue
            if suffix == "DecoderLayer":
                yield module, partial(_plan.for_layer, module, family)
            elif suffix == "RMSNorm":
                after_product = "self_attn" in path or (
                    family.rounding == "gemma" and path[-1].startswith("post_")
                )
                yield module, partial(_plan.for_norm, module, family, after_product)
            else:
                yield (
                    module,
                    partial(_plan.for_mlp if suffix == "MLP" else _plan.for_attention, module, family),
                )


def _heads(model: Module, stack: Module, family: Family, operations: Collection[str]) -> Iterator[Candidate]:
    fused = "linear_cross_entropy" in operations
    if fused or "cross_entropy" in operations:
        for module in model.modules():
            if family.find(module, *family.heads) and stack in module.modules():
                yield module, partial(_plan.for_head, module, family, fused)


def _take_warmer(module: Module) -> tuple[Need, ...]:
    """Removes the module's warmer, if it has one, and gives what that readied."""
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, Warmer):
            del module._forward_pre_hooks[key]
            return hook.needs
    return ()


def _warm(stack: Any, needs: list[Need]) -> None:
    warmer = Warmer(dict.fromkeys((*_take_warmer(stack.rotary_emb), *needs)))
    stack.rotary_emb.register_forward_pre_hook(warmer)
    for weight in stack.norm.parameters():
        warmer.warm(weight.device, weight.dtype)


def _stacks(model: Module) -> list[tuple[Any, Family]]:
    modules = model.modules() if isinstance(model, Module) else ()
    stacks = [
        (module, family) for module in modules for family in FAMILIES if family.find(module, family.stack)
    ]
    if not stacks:
        inner = [
            each
            for each in getattr(model, "modules", tuple)()
            if "PreTrainedModel" in str(type(each).__mro__)
        ]
        raise InvalidArgumentError(
            f"patch: {type(inner[0] if inner else model).__name__} is not supported; the supported models are "
            f"transformers' {', '.join(family.title for family in FAMILIES)}"
        )
    return stacks


def patch(
    model: Module, *, operations: Iterable[str] = OPERATIONS, layers: Iterable[int] | None = None
) -> Report:
    """Makes this model, and no other, run oncejit's operations. A second call adds to the first.

    Args:
        model: A supported model with any head or none, or a module that holds one, such as PEFT's, DDP's, FSDP's
            or torch.compile's wrapper.
        operations: Which to use, of `OPERATIONS`.
        layers: The indices of the decoder layers to patch. The last norm and the loss belong to no layer.
    """
    operations = {operations} if isinstance(operations, str) else set(operations)
    if unknown := operations.difference(OPERATIONS):
        raise InvalidArgumentError(
            f"patch: {unknown.pop()!r} is no operation; choose from {', '.join(OPERATIONS)}"
        )
    layers = None if layers is None else set(layers)
    stacks = _stacks(model)
    count = max(len(stack.layers) for stack, _ in stacks)
    if layers and (outside := layers.difference(range(count))):
        raise InvalidArgumentError(
            f"patch: there is no layer {outside.pop()!r}; the model has layers 0 to {count - 1}"
        )

    names = {module: name for name, module in model.named_modules()}
    report = Report()
    for stack, family in stacks:
        needs = []
        for module, decide in (
            *_parts(stack, family, operations, layers),
            *_heads(model, stack, family, operations),
        ):
            try:
                plan = decide()
            except _plan.Unexpected as reason:
                report.left[names[module]] = str(reason)
                continue
            if (
                plan.operation in operations or plan.operation == "cross_entropy"
            ):  # which a fused loss falls back on
                move(module, subclass(original_of(class_of(module)), plan.make, *plan.options))
                report.patched[names[module]] = plan.operation
                needs.append(plan.need)
        if needs:
            _warm(stack, needs)
    return report


def unpatch(model: Module) -> None:
    """Undoes every `patch` of the model and of the modules in it."""
    for module in model.modules():
        _take_warmer(module)
        if (original := original_of(class_of(module))) is not class_of(module):
            move(module, original)
