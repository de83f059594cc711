"""Decides for one module what it becomes, or why it stays."""

import inspect
from dataclasses import dataclass
from typing import Any

from torch.nn import Module

from oncejit.hf import _forwards, _head, _masks
from oncejit.hf._classes import Maker, class_of, has_own_forward, names_used, original_of
from oncejit.hf._families import Family
from oncejit.hf._forwards import full_name
from oncejit.hf._warm import Need


class Unexpected(Exception):
    """The module is not exactly one that a patch was written for. The message says how it differs."""


@dataclass(frozen=True)
class Plan:
    operation: str
    make: Maker
    options: tuple[Any, ...]
    need: Need | None = None  # the kernel that it launches


def _require_from(function: Any, family: Family, what: str) -> None:
    """The function must be the family's own, decorated by nobody but transformers and its kernels."""
    if isinstance(function, Module):  # as transformers makes of a function that a hub kernel may replace
        home = None if has_own_forward(function) else type(function).__module__
    else:  # its __module__ would not do, as functools.wraps copies that
        home = getattr(function, "__globals__", {}).get("__name__")
    if hasattr(function, "__wrapped__") and str(home).startswith(("transformers.", "kernels.")):
        _require_from(function.__wrapped__, family, what)
    elif home != family.package:
        raise Unexpected(f"its {what} was replaced by one from {home or 'another library'}")


def _require_known(known: bool) -> None:
    if not known:
        raise Unexpected("its forward in this release of transformers is not one that oncejit knows")


def _original(module: Module, family: Family, *suffixes: str) -> Any:
    cls: Any = original_of(class_of(module))
    if cls is not family.find(module, *suffixes):
        raise Unexpected(f"it is a {full_name(cls)}, not transformers' {family.prefix}{suffixes[0]}")
    _require_from(cls.forward, family, "class's forward")
    if has_own_forward(module):
        raise Unexpected("its forward was replaced or wrapped, as Liger and Accelerator.prepare do")
    return cls


def for_attention(module: Any, family: Family, name: str) -> Plan:
    cls = _original(module, family, "Attention")
    _require_known("apply_rotary_pos_emb" in names_used(cls))
    scope = inspect.unwrap(cls.forward).__globals__
    _require_from(scope["apply_rotary_pos_emb"], family, "apply_rotary_pos_emb")
    return Plan("rope", _forwards.attention, (), ("rope", module.head_dim))


def for_norm(module: Any, family: Family, name: str) -> Plan:
    _require_known(names_used(_original(module, family, "RMSNorm")) in _forwards.KNOWN_NORMS)
    # Under autocast, a norm that follows a linear layer gets the narrow dtype.
    after_product = ".self_attn." in name or (family.rounding == "gemma" and ".post_" in name)
    return Plan("rms_norm", _forwards.norm, (family.rounding,), ("norm", after_product))


def for_mlp(module: Any, family: Family, name: str) -> Plan:
    cls = _original(module, family, "MLP")
    _require_known(names_used(cls) in _forwards.KNOWN_MLPS)
    activation = type(getattr(module, _forwards.activation_name(cls)))
    kind = full_name(activation)
    if kind not in _forwards.GATES:
        raise Unexpected(f"its activation is a {kind}, not SiLU or GELU")
    return Plan(_forwards.GATES[kind][0], _forwards.mlp, (activation,), ("gate", kind))


def for_layer(module: Any, family: Family, name: str) -> Plan:
    cls = _original(module, family, "DecoderLayer")
    _require_known(names_used(cls) in _forwards.KNOWN_LAYERS)
    norm = getattr(module, _forwards.layer_parts(cls)[0])
    try:
        need = for_norm(norm, family, name).need
    except Unexpected as cause:
        raise Unexpected(f"the norm before its MLP cannot be fused: {cause}") from None
    return Plan("add_rms_norm", _forwards.layer, (original_of(class_of(norm)), family.rounding), need)


def for_stack(module: Any, family: Family) -> Plan:
    _require_known(not names_used(_original(module, family, family.stack)).isdisjoint(_masks.MASK_MAKERS))
    return Plan("causal_mask", _masks.stack, ())


def for_head(module: Any, family: Family, fused: bool) -> Plan:
    _require_known(_head.output_name(_original(module, family, *family.heads)) is not None)
    if not _head.has_usual_loss(module):
        raise Unexpected("it has a loss_function of its own")
    operation = "linear_cross_entropy" if fused and _head.is_plain(module.lm_head) else "cross_entropy"
    return Plan(operation, _head.head, (fused,), ("loss",))
