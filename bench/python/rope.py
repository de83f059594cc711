"""RoPE beside Liger, transformers and torch.compile. Writes its figures as JSON for plots.py."""

import argparse
import json
import os
import random as shapes
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cases import liger, rope_tables
from timing import (
    copy_bandwidth,
    extra_memory,
    from_cold,
    host_times,
    kernel_time,
    random,
    set_count,
    show,
    stream_time,
)

import oncejit
import oncejit.hf
import oncejit.torch

Rope = Callable[..., tuple[torch.Tensor, torch.Tensor]]
SIZES = [(512, 2048), (2048, 2048), *((8192, seq) for seq in (1024, 2048, 4096, 8192, 16384))]


class Nothing(torch.autograd.Function):
    """Allocates as RoPE does and launches nothing: what any autograd Function costs."""

    @staticmethod
    def forward(ctx: Any, q: torch.Tensor, k: torch.Tensor, *tables: torch.Tensor) -> Any:
        ctx.save_for_backward(*tables)
        return torch.empty_like(q), torch.empty_like(k)

    @staticmethod
    def backward(ctx: Any, q: torch.Tensor, k: torch.Tensor) -> Any:
        return torch.empty_like(q), torch.empty_like(k), None, None


def rope_of(name: str) -> Rope:
    if name == "oncejit":
        return oncejit.hf.apply_rotary_pos_emb
    if name == "oncejit in place":
        return partial(oncejit.torch.rope, inplace=True)
    if name == "Liger":
        # Beside QuACK it would pick its CuTe kernel, which compiles far more often than a plain install's.
        os.environ["LIGER_KERNEL_IMPL_ROPE"] = "nvidia-triton"
        return liger("transformers.rope").liger_rotary_pos_emb
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    return apply_rotary_pos_emb if name == "transformers" else torch.compile(apply_rotary_pos_emb)


def inputs(batch: int, seq: int, head_dim: int) -> list[torch.Tensor]:
    q, k = (random(batch, seq, heads, head_dim).transpose(1, 2).requires_grad_() for heads in (32, 8))
    return [q, k, *rope_tables(seq, head_dim)]


def both_ways(rope: Rope, given: list[torch.Tensor], gradients: list[torch.Tensor]) -> Any:
    outputs = rope(*given)
    return *outputs, *torch.autograd.grad(outputs, given[:2], gradients)


def check(rope: Rope, given: list[torch.Tensor], gradients: list[torch.Tensor]) -> None:
    def run(function: Rope, dtype: torch.dtype) -> list[torch.Tensor]:
        copies = [each.detach().to(dtype, copy=True).requires_grad_(each.requires_grad) for each in given]
        return both_ways(function, copies, [each.to(dtype, copy=True) for each in gradients])

    for found, expected in zip(
        run(rope, torch.bfloat16), run(rope_of("transformers"), torch.float32), strict=True
    ):
        if not (found - expected).norm() < expected.norm() / 100:
            raise RuntimeError("a wrong result")


def measure(name: str, hidden: int, seq: int) -> dict[str, float]:
    torch.compiler.reset()
    rope = rope_of(name)
    given = inputs(1, seq, hidden // 32)
    gradients = [torch.randn_like(each) for each in given[:2]]
    check(rope, given, gradients)
    outputs = rope(*given)
    figures = {
        "backward": stream_time(
            lambda: torch.autograd.grad(outputs, given[:2], gradients, retain_graph=True)
        ),
        "forward": stream_time(lambda: rope(*given)),
        "both": stream_time(lambda: both_ways(rope, given, gradients)),
        "forward MiB": extra_memory(lambda: rope(*given)),
        "both MiB": extra_memory(lambda: both_ways(rope, given, gradients)),
    }
    bytes_moved = seq * hidden // 32 * 2 * 82
    sets = [inputs(1, seq, hidden // 32) for _ in range(set_count(bytes_moved))]
    figures["kernel"] = kernel_time([partial(rope, *each) for each in sets])
    figures["floor"] = bytes_moved / copy_bandwidth()
    return figures


def changing_shapes(name: str) -> list[float]:
    """Milliseconds for each of 1,000 forward steps at batch 1 to 32 and seq 1 to 512."""
    rope = rope_of(name)
    shapes.seed(0)
    times = []
    for _ in range(1000):
        given = inputs(shapes.randint(1, 32), shapes.randint(1, 512), 128)
        torch.cuda.synchronize()
        start = time.perf_counter()
        rope(*given)
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/rope.json"))
    parser.add_argument("--quick", action="store_true", help="leave out transformers and torch.compile")
    parser.add_argument("--cold", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cold:
        print(json.dumps({"steps": changing_shapes(options.cold), "compiles": oncejit.counters().compiles}))
        return

    names = [
        "oncejit",
        "oncejit in place",
        "Liger",
        *([] if options.quick else ["transformers", "torch.compile"]),
    ]
    results: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "sizes": [], "changing": {}}
    tiny = inputs(1, 4, 128)
    gradients = [torch.randn_like(each) for each in tiny[:2]]
    ropes = {name: rope_of(name) for name in names[:3]} | {"an empty Function": Nothing.apply}
    show("host, forward", host_times({name: partial(rope, *tiny) for name, rope in ropes.items()}))
    show(
        "host, both",
        host_times({name: partial(both_ways, rope, tiny, gradients) for name, rope in ropes.items()}, 10),
    )
    with torch.no_grad():
        show("host, no gradient", host_times({name: partial(rope, *tiny) for name, rope in ropes.items()}))
    for hidden, seq in SIZES:
        for name in names:
            figures = measure(name, hidden, seq)
            show(f"{hidden} x {seq}, {name}", figures)
            results["sizes"].append({"name": name, "hidden": hidden, "seq": seq, **figures})
    for name in ("oncejit", "Liger"):
        run = from_cold("--cold", name)
        steps = results["changing"][name] = run["steps"]
        stalls = sum(step > 10 for step in steps)
        show(
            f"changing shapes, {name}, ms",
            {
                "total": sum(steps),
                "first": steps[0],
                "worst later": max(steps[1:]),
                "steps over 10": stalls,
                "oncejit compiles": run["compiles"],
            },
        )
    options.output.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
