"""The wide benchmark's inputs: a seeded sample of real models' sizes, token counts, dtypes and layouts."""

import random
from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import NamedTuple

import cases
import timing
import torch
from cases import LAYOUTS, Case, Source


class Model(NamedTuple):
    name: str
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int


MODELS = [
    Model("Llama 3 8B", 4096, 14336, 32, 8, 128, 128256),
    Model("Llama 3 1B", 2048, 8192, 32, 8, 64, 128256),
    Model("Llama 3 70B", 8192, 28672, 64, 8, 128, 128256),
    Model("Qwen2.5 0.5B", 896, 4864, 14, 2, 64, 151936),
    Model("Qwen2.5 7B", 3584, 18944, 28, 4, 128, 152064),
    Model("Qwen3 0.6B", 1024, 3072, 16, 8, 128, 151936),
    Model("Qwen3 14B", 5120, 17408, 40, 8, 128, 151936),
    Model("Gemma 2 2B", 2304, 9216, 8, 4, 256, 256000),
    Model("Gemma 2 9B", 3584, 14336, 16, 8, 256, 256000),
    Model("Phi-3 mini", 3072, 8192, 32, 32, 96, 32064),
    Model("SmolLM2 135M", 576, 1536, 9, 3, 64, 49152),
]
TOKENS = [1, 7, 64, 257, 1021, 2048, 4099, 8192, 16381, 32768, 65537, 131072]
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
COUNTS = {
    "rope": 32,
    "rms_norm": 32,
    "head_norm": 12,
    "add_rms_norm": 26,
    "swiglu": 28,
    "geglu": 12,
    "cross_entropy": 28,
    "linear_cross_entropy": 12,
}
MOST_BYTES = 2.2e9  # that a forward pass moves


class Point(NamedTuple):
    operation: str
    model: Model
    tokens: int
    dtype: str = "bf16"
    layout: str = "dense"

    def title(self) -> str:
        return f"{self.case().title}, {self.model.name}, {self.dtype}, {self.layout}"

    def case(self, memory: Callable[..., torch.Tensor] = timing.random) -> Case:
        source, model, tokens = Source(DTYPES[self.dtype], self.layout, memory), self.model, self.tokens
        heads = model.heads, model.kv_heads, model.head_dim
        rounding, softcap = ("gemma", 30.0) if "Gemma" in model.name else ("llama", None)
        match self.operation:
            case "rope":
                batch = 1 if tokens % 4 else 4
                return cases.rope(source, batch, tokens // batch, *heads)
            case "head_norm":
                return cases.head_norm(source, tokens, *heads)
            case "rms_norm" | "add_rms_norm":
                return getattr(cases, self.operation)(source, tokens, model.hidden, rounding)
            case "swiglu" | "geglu":
                return cases.gated(source, self.operation, tokens, model.mlp)
            case "cross_entropy":
                return cases.cross_entropy(source, tokens, model.vocabulary, softcap)
        return cases.linear_cross_entropy(source, tokens, model.hidden, model.vocabulary, softcap)

    def is_affordable(self) -> bool:
        if self.operation != "linear_cross_entropy":
            return self.case().forward_bytes <= MOST_BYTES
        hidden, vocabulary = self.model.hidden, self.model.vocabulary
        most_products = 1.5e11 if self.dtype == "f32" else 2.2e12  # each takes about 7 ms
        return (
            hidden * vocabulary * DTYPES[self.dtype].itemsize <= MOST_BYTES
            and self.tokens * vocabulary * 4 <= MOST_BYTES
            and self.tokens * hidden * vocabulary <= most_products
        )


def uses(model: Model, operation: str) -> bool:
    gemma = "Gemma" in model.name
    return {"head_norm": "Qwen3" in model.name, "swiglu": not gemma, "geglu": gemma}.get(operation, True)


def is_usual(point: Point) -> bool:
    """Whether a training run of that model would have it."""
    fused = "Phi-3" in point.model.name and point.operation in ("rope", "swiglu")
    return point.tokens > 1000 and (point.dtype, point.layout) == ("bf16", "sliced" if fused else "dense")


def sample(seed: int) -> Iterator[Point]:
    """Usual points for as many models as half the count allows, then those with the most new pairs of values."""
    generator = random.Random(seed)
    for operation, count in COUNTS.items():
        models = [model for model in MODELS if uses(model, operation)]
        points = [Point(operation, *each) for each in product(models, TOKENS, DTYPES, LAYOUTS)]
        generator.shuffle(points)
        pairs = {point: set(combinations(point[1:], 2)) for point in points if point.is_affordable()}
        usual = list({point.model: point for point in pairs if is_usual(point)}.values())[: count // 2]
        covered: set[object] = set()
        for _ in range(count):
            point = usual.pop() if usual else max(pairs, key=lambda each: len(pairs[each] - covered))
            covered |= pairs.pop(point)
            yield point
