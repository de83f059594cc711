import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from torch.nn import Module

from oncejit._errors import InvalidArgumentError, UnavailableError
from oncejit.hf import _plan
from oncejit.hf._classes import class_of, move, original_of, subclass
from oncejit.hf._families import FAMILIES, Family
from oncejit.hf._report import Report
from oncejit.hf._warm import Need, Warmer

OPERATIONS = (
    "rope",
    "rms_norm",
    "add_rms_norm",
    "swiglu",
    "geglu",
    "cross_entropy",
    "linear_cross_entropy",
    "causal_mask",
)

# A part's class, its place in the stack, the operations that it can run, and what decides on it.
_PARTS = (
    ("DecoderLayer", r"layers\.\d+", {"add_rms_norm"}, _plan.for_layer),
    ("Attention", r".*\.self_attn", {"rope"}, _plan.for_attention),
    ("MLP", r".*\.mlp", {"swiglu", "geglu"}, _plan.for_mlp),
    ("RMSNorm", r".*norm", {"rms_norm"}, _plan.for_norm),
)

Candidate = tuple[Module, Callable[[], _plan.Plan]]


def _is_part(module: Module, name: str, family: Family, suffix: str, place: str) -> bool:
    """A stranger in a part's place counts, so that it is reported. A wrapper gives way to the part inside."""
    if family.find(module, suffix):
        return True
    return bool(re.fullmatch(place, name)) and not any(family.find(each, suffix) for each in module.modules())


def _parts(
    stack: Module, family: Family, operations: Collection[str], layers: Collection[int] | None
) -> Iterator[Candidate]:
    if "causal_mask" in operations:
        yield stack, partial(_plan.for_stack, stack, family)
    for name, module in stack.named_modules():
        layer = re.match(r"layers\.(\d+)", name)
        if layer and layers is not None and int(layer[1]) not in layers:
            continue
        for suffix, place, offered, decide in _PARTS:
            if not offered.isdisjoint(operations) and _is_part(module, name, family, suffix, place):
                yield module, partial(decide, module, family, name)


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
    modules = list(model.modules()) if isinstance(model, Module) else []
    stacks = [
        (module, family) for module in modules for family in FAMILIES if family.find(module, family.stack)
    ]
    if not stacks:
        inner = next(
            (each for each in modules if hasattr(each, "save_pretrained") and "config" in vars(each)), model
        )
        raise InvalidArgumentError(
            f"patch: {type(inner).__name__} is not supported; the supported models are transformers' "
            + ", ".join(family.title for family in FAMILIES)
        )
    version = sys.modules["transformers"].__version__
    if int(version.partition(".")[0]) < 5:  # its layers return tuples
        raise UnavailableError(f"patch: transformers is {version}, but must be 5.0 or later; upgrade it")
    return stacks


def patch(
    model: Module, *, operations: Iterable[str] = OPERATIONS, layers: Iterable[int] | None = None
) -> Report:
    """Makes this model, and no other, run oncejit's operations. A second call adds to the first.

    Args:
        model: A supported model with any head or none, or a module that holds one, such as PEFT's, DDP's,
            FSDP's or torch.compile's wrapper.
        operations: Which to use, of `OPERATIONS`.
        layers: Indices of the decoder layers to patch. The last norm and the loss belong to no layer.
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
            if plan.operation in (*operations, "cross_entropy"):  # which a fused loss falls back on
                move(module, subclass(original_of(class_of(module)), plan.make, *plan.options))
                report.patched[names[module]] = plan.operation
                needs += [plan.need] if plan.need else []
        if needs:
            _warm(stack, needs)
    return report


def unpatch(model: Module) -> None:
    """Undoes every `patch` of the model and of the modules in it."""
    for module in model.modules():
        _take_warmer(module)
        if (original := original_of(class_of(module))) is not class_of(module):
            move(module, original)
