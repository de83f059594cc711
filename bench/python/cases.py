"""Each training operation's inputs, its forms in oncejit and its peers, and the bytes that it must move."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from types import ModuleType

import torch
from timing import random
from torch import Tensor
from torch.nn import functional

import oncejit.torch

Function = Callable[..., Tensor | tuple[Tensor, ...]]
LAYOUTS = ("dense", "sliced", "misaligned")


@cache
def liger(module: str = "transformers.functional") -> ModuleType:
    return import_module(f"liger_kernel.{module}")


@cache
def quack() -> ModuleType:
    return import_module("quack")


@dataclass(frozen=True)
class Source:
    """Where inputs come from. Sliced rows are parts of longer ones, and misaligned ones start an element late."""

    dtype: torch.dtype = torch.bfloat16
    layout: str = "dense"
    memory: Callable[..., Tensor] = random

    def dense(self, *shape: int) -> Tensor:
        return self.memory(math.prod(shape), dtype=self.dtype).view(shape)

    def rows(self, count: int, width: int, rest: int = 64) -> Tensor:
        if self.layout == "sliced":
            return self.dense(count, width + rest)[:, :width]
        late = int(self.layout == "misaligned")
        return self.dense(count * width + late)[late:].view(count, width)


@dataclass
class Case:
    title: str
    inputs: Callable[[], list[Tensor]]
    functions: dict[str, Function]
    forward_bytes: float
    both_bytes: float
    constants: Callable[[], list[Tensor]] = list  # the last arguments, which get no gradient

    def make(self) -> list[Tensor]:
        return [*(each.detach().requires_grad_() for each in self.inputs()), *self.constants()]

    def can_replay(self, name: str) -> bool:
        """Liger's losses read a count back from the device, which a graph cannot hold."""
        return bool(self.both_bytes) and not (name == "Liger" and "entropy" in self.title)


def rope_tables(seq: int, head_dim: int, dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
    speeds = 1e4 ** -(torch.arange(0, head_dim, 2, device="cuda") / head_dim)
    angles = torch.outer(torch.arange(seq, device="cuda"), speeds).repeat(1, 2)[None]
    return [angles.cos().to(dtype), angles.sin().to(dtype)]


def rope(source: Source, batch: int, seq: int, heads: int, kv_heads: int, head_dim: int) -> Case:
    """Sliced, q and k are parts of one fused projection."""

    def inputs() -> list[Tensor]:
        widths = [heads * head_dim, kv_heads * head_dim]
        if source.layout == "sliced":
            parts = source.rows(batch * seq, sum(widths), rest=widths[1]).split(widths, 1)
        else:
            parts = [source.rows(batch * seq, width) for width in widths]
        return [each.view(batch, seq, -1, head_dim).transpose(1, 2) for each in parts]

    def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat((-second, first), -1) * sin

    functions = {
        "oncejit": oncejit.torch.rope,
        "Liger": lambda *given: liger().liger_rope(*given),
        "PyTorch": lambda q, k, cos, sin: (rotate(q, cos, sin), rotate(k, cos, sin)),
    }
    size = 2 * (batch * (heads + kv_heads) + 1) * seq * head_dim * source.dtype.itemsize
    title = f"rope {batch} x {seq} x {heads}+{kv_heads} x {head_dim}"
    return Case(title, inputs, functions, size, 2 * size, partial(rope_tables, seq, head_dim, source.dtype))


def plain_norm(x: Tensor, weight: Tensor, rounding: str) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight + 1 if rounding == "gemma" else weight, 1e-6)


def rms_norm(source: Source, rows: int, width: int, rounding: str = "llama") -> Case:
    offset = float(rounding == "gemma")
    functions = {
        "oncejit": lambda x, weight: oncejit.torch.rms_norm(x, weight, 1e-6, rounding=rounding),
        "Liger": lambda x, weight: liger().liger_rms_norm(x, weight, 1e-6, offset, rounding),
        "QuACK": lambda x, weight: quack().rmsnorm(x, weight, eps=1e-6, weight_offset=offset),
        "PyTorch": lambda x, weight: plain_norm(x, weight, rounding),
    }
    size = rows * width * source.dtype.itemsize
    return Case(
        f"rms_norm {rows} x {width}",
        lambda: [source.rows(rows, width), source.dense(width)],
        functions,
        2 * size,
        5 * size,
    )


def head_norm(source: Source, tokens: int, heads: int, kv_heads: int, head_dim: int) -> Case:
    """RMSNorm of each head of q. Sliced, q is a part of one fused projection."""
    case = rms_norm(source, tokens * heads, head_dim)
    case.title = f"rms_norm {tokens} x {heads} x {head_dim}"
    case.inputs = lambda: [
        source.rows(tokens, heads * head_dim, rest=2 * kv_heads * head_dim).view(tokens, heads, head_dim),
        source.dense(head_dim),
    ]
    return case


def add_rms_norm(source: Source, rows: int, width: int, rounding: str = "llama") -> Case:
    offset = float(rounding == "gemma")
    functions = {
        "oncejit": lambda *given: oncejit.torch.add_rms_norm(*given, 1e-6, rounding=rounding),
        "Liger": lambda *given: liger().liger_fused_add_rms_norm(*given, 1e-6, offset, rounding),
        "QuACK": lambda x, residual, weight: quack().rmsnorm(
            x, weight, residual=residual, eps=1e-6, prenorm=True, weight_offset=offset
        ),
        "PyTorch": lambda x, residual, weight: (plain_norm(total := x + residual, weight, rounding), total),
    }
    size = rows * width * source.dtype.itemsize
    return Case(
        f"add_rms_norm {rows} x {width}",
        lambda: [source.rows(rows, width), source.rows(rows, width), source.dense(width)],
        functions,
        4 * size,
        8 * size,
    )


def gated(source: Source, name: str, rows: int, width: int) -> Case:
    """Sliced, gate and up are the halves of one fused projection."""
    fused = source.layout == "sliced"
    activation = functional.silu if name == "swiglu" else partial(functional.gelu, approximate="tanh")

    def by_liger(*given: Tensor) -> Tensor:
        if fused and name == "swiglu":
            return liger("ops.swiglu").LigerFusedGateUpSiLUMulFunction.apply(*given, False)
        return getattr(liger(), f"liger_{name}")(*(given[0].chunk(2, -1) if fused else given))

    def by_pytorch(*given: Tensor) -> Tensor:
        gate, up = given[0].chunk(2, -1) if fused else given
        return activation(gate) * up

    size = rows * width * source.dtype.itemsize
    return Case(
        f"{name} {rows} x {width}",
        lambda: [source.dense(rows, 2 * width)] if fused else [source.rows(rows, width) for _ in range(2)],
        {"oncejit": getattr(oncejit.torch, name), "Liger": by_liger, "PyTorch": by_pytorch},
        3 * size,
        8 * size,
    )


def plain_loss(logits: Tensor, labels: Tensor, softcap: float | None) -> Tensor:
    return functional.cross_entropy(softcap * (logits / softcap).tanh() if softcap else logits, labels)


def cross_entropy(source: Source, rows: int, classes: int, softcap: float | None = None) -> Case:
    functions = {
        "oncejit": lambda *given: oncejit.torch.cross_entropy(*given, softcap=softcap),
        "Liger": lambda *given: liger().liger_cross_entropy(*given, softcap=softcap),
        "PyTorch": lambda *given: plain_loss(*given, softcap),
    }
    if softcap is None:
        functions["QuACK"] = lambda *given: quack().cross_entropy(*given)
    size = rows * classes * source.dtype.itemsize
    return Case(
        f"cross_entropy {rows} x {classes}",
        lambda: [source.rows(rows, classes)],
        functions,
        size,
        3 * size,
        lambda: [torch.randint(classes, (rows,), device="cuda")],
    )


def linear_cross_entropy(
    source: Source, rows: int, width: int, classes: int, softcap: float | None = None
) -> Case:
    """Its floor is not in bytes, but the time of `three_products`."""
    functions = {
        "oncejit": lambda *given: oncejit.torch.linear_cross_entropy(*given, softcap=softcap),
        "Liger": lambda *given: liger().liger_fused_linear_cross_entropy(*given, softcap=softcap),
        "Liger summing in f32": lambda *given: liger().liger_fused_linear_cross_entropy(
            *given, softcap=softcap, accum_dtype=torch.float32
        ),
        "PyTorch": lambda x, weight, labels: plain_loss((x @ weight.T).float(), labels, softcap),
    }
    return Case(
        f"linear_cross_entropy {rows} x {width} x {classes}",
        lambda: [source.rows(rows, width), source.dense(classes, width).div_(width**0.5)],
        functions,
        0,
        0,
        lambda: [torch.randint(classes, (rows,), device="cuda")],
    )


def three_products(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    logits = x @ weight.T
    return logits @ weight, logits.T @ x


def outputs_of(function: Function, given: list[Tensor]) -> tuple[Tensor, ...]:
    outputs = function(*given)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def gradients_for(outputs: Sequence[Tensor], memory: Callable[..., Tensor] = random) -> list[Tensor]:
    return [
        memory(each.numel(), dtype=each.dtype).as_strided(each.shape, each.stride())
        if each.dim()
        else torch.ones_like(each)
        for each in outputs
    ]


def both_ways(function: Function, given: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
    outputs = outputs_of(function, given)
    return [*outputs, *torch.autograd.grad(outputs, [each for each in given if each.requires_grad], upstream)]


def check(ours: Function, theirs: Function, given: list[Tensor], upstream: list[Tensor]) -> None:
    norm = partial(torch.linalg.vector_norm, dtype=torch.float32)
    results = ([each.detach() for each in both_ways(form, given, upstream)] for form in (ours, theirs))
    for number, (found, expected) in enumerate(zip(*results, strict=True)):
        if not (error := (norm(found - expected) / norm(expected)).item()) <= 0.02:
            raise RuntimeError(f"a wrong result: output or gradient {number} is off by {error:.1%}")
