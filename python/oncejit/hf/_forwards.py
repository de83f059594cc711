"""The forwards inside a decoder layer. Each runs many times a step, so its maker decides all that it can."""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor

from oncejit.hf._classes import Forward, is_bare, names_used, subclass
from oncejit.hf._globals import with_globals
from oncejit.torch import add_rms_norm, geglu, rms_norm, rope, swiglu
from oncejit.torch._rms_norm import Rounding

# What transformers' forward must use, as `names_used` gives it, for one of these to stand in for it.
_LLAMA_NORM = frozenset("dtype to torch float32 pow mean rsqrt variance_epsilon weight".split())  # noqa: SIM905
_LAYER = frozenset(("input_layernorm", "self_attn", "post_attention_layernorm", "mlp"))
_DROPOUT_LAYER = _LAYER | {"resid_attn_dropout", "resid_mlp_dropout"}
_SANDWICH_LAYER = _LAYER | {"pre_feedforward_layernorm", "post_feedforward_layernorm"}
_SEPARATE_MLP = frozenset(("gate_proj", "up_proj", "act_fn", "down_proj"))
_PACKED_MLP = frozenset(("gate_up_proj", "chunk", "activation_fn", "down_proj"))
KNOWN_NORMS = (_LLAMA_NORM, frozenset(("_norm", "float", "weight", "type_as")))
KNOWN_LAYERS = (_LAYER, _DROPOUT_LAYER, _SANDWICH_LAYER)
KNOWN_MLPS = (_SEPARATE_MLP, _PACKED_MLP)

# By the full name of the activation's class: the operation's name, and the operation.
GATES: dict[str, tuple[str, Forward]] = {
    "torch.nn.modules.activation.SiLU": ("swiglu", swiglu),
    "transformers.activations.SiLUActivation": ("swiglu", swiglu),
    "transformers.activations.GELUTanh": ("geglu", geglu),
    "transformers.activations.NewGELUActivation": ("geglu", geglu),
    "transformers.activations.GELUActivation": ("geglu", partial(geglu, approximate="none")),
}


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def activation_name(mlp: type) -> str:
    return "activation_fn" if names_used(mlp) == _PACKED_MLP else "act_fn"


def layer_parts(original: type) -> tuple[str, str | None, str | None]:
    """The norm before the MLP, and what attention's and the MLP's results pass before they are added."""
    return {
        _LAYER: ("post_attention_layernorm", None, None),
        _DROPOUT_LAYER: ("post_attention_layernorm", "resid_attn_dropout", "resid_mlp_dropout"),
        _SANDWICH_LAYER: (
            "pre_feedforward_layernorm",
            "post_attention_layernorm",
            "post_feedforward_layernorm",
        ),
    }[names_used(original)]


def _eps_name(rounding: Rounding) -> str:
    return "eps" if rounding == "gemma" else "variance_epsilon"


def attention(original: Any) -> Forward:
    """transformers' own code, in which only the rotation is ours."""
    package = sys.modules[original.__module__]

    def eager(*args: Any, **kwargs: Any) -> Any:  # people replace it, and the copied globals would miss that
        return package.eager_attention_forward(*args, **kwargs)

    return with_globals(original.forward, {"apply_rotary_pos_emb": rope, "eager_attention_forward": eager})


def norm(original: Any, rounding: Rounding) -> Forward:
    eps, promotes = _eps_name(rounding), rounding == "llama"

    def forward(self: Any, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        out = rms_norm(hidden_states, weight, getattr(self, eps), rounding=rounding)
        # Llama's norm gives the wider dtype. Under autocast the next product would only narrow it again.
        if weight.dtype != out.dtype and promotes and not torch.is_autocast_enabled(out.device.type):
            return out.to(torch.promote_types(weight.dtype, out.dtype))
        return out

    return forward


def mlp(original: Any, activation: type) -> Forward:
    gate, name, unfused = GATES[full_name(activation)][1], activation_name(original), original.forward
    packed = names_used(original) == _PACKED_MLP

    def forward(self: Any, x: Tensor) -> Any:
        parts = self._modules
        if type(parts[name]) is not activation or not is_bare(parts[name]):
            return unfused(self, x)
        if packed:
            return parts["down_proj"](gate(parts["gate_up_proj"](x)))
        return parts["down_proj"](gate(parts["gate_proj"](x), parts["up_proj"](x)))

    return forward


def layer(original: Any, norm_class: type, rounding: Rounding) -> Forward:
    """Adds the attention's result to the residual in the launch that normalizes it for the MLP."""
    eps, unfused = _eps_name(rounding), original.forward
    norms = (subclass(norm_class, norm, rounding), norm_class)
    middle, after_attention, after_mlp = layer_parts(original)

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        parts = self._modules
        between = parts[middle]
        # Only transformers' forward knows the order and the defaults of the other arguments.
        if args or "attention_mask" not in kwargs or type(between) not in norms or not is_bare(between):
            return unfused(self, hidden_states, *args, **kwargs)
        x = parts["self_attn"](hidden_states=parts["input_layernorm"](hidden_states), **kwargs)[0]
        if after_attention:
            x = parts[after_attention](x)
        weight = between.weight
        if x.dtype == hidden_states.dtype == weight.dtype:
            x, residual = add_rms_norm(x, hidden_states, weight, getattr(between, eps), rounding=rounding)
        else:  # as under autocast, where the residual is the wider
            residual = hidden_states + x
            x = between(residual)
        x = parts["mlp"](x)
        return residual + (parts[after_mlp](x) if after_mlp else x)

    return forward
