"""The training operations in bf16, beside Liger, PyTorch and the floor."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from liger_kernel.transformers import functional as liger
from timing import copy_bandwidth, extra_memory, kernel_time, random, set_count, show, stream_time
from torch import Tensor
from torch.nn import functional

import oncejit.torch

Function = Callable[..., Tensor | tuple[Tensor, ...]]


@dataclass
class Case:
    title: str
    make: Callable[[], list[Tensor]]
    functions: dict[str, Function]
    forward_bytes: float
    both_bytes: float


def rms_norm(rows: int, width: int) -> Case:
    functions = {
        "oncejit": lambda x, weight: oncejit.torch.rms_norm(x, weight, 1e-6),
        "Liger": lambda x, weight: liger.liger_rms_norm(x, weight, 1e-6),
        "PyTorch": lambda x, weight: functional.rms_norm(x, (width,), weight, 1e-6),
    }
    size = 2 * rows * width
    return Case(
        f"rms_norm {rows} x {width}",
        lambda: [random(rows, width), random(width)],
        functions,
        2 * size,
        5 * size,
    )


def add_rms_norm(rows: int, width: int) -> Case:
    functions = {
        "oncejit": lambda x, residual, weight: oncejit.torch.add_rms_norm(x, residual, weight, 1e-6),
        "Liger": lambda x, residual, weight: liger.liger_fused_add_rms_norm(x, residual, weight, 1e-6),
        "PyTorch": lambda x, residual, weight: (
            functional.rms_norm(total := x + residual, (width,), weight, 1e-6),
            total,
        ),
    }
    size = 2 * rows * width
    return Case(
        f"add_rms_norm {rows} x {width}",
        lambda: [random(rows, width), random(rows, width), random(width)],
        functions,
        4 * size,
        8 * size,
    )


def gated(name: str, rows: int, width: int) -> Case:
    activation = functional.silu if name == "swiglu" else partial(functional.gelu, approximate="tanh")
    functions = {
        "oncejit": getattr(oncejit.torch, name),
        "Liger": getattr(liger, f"liger_{name}"),
        "PyTorch": lambda gate, up: activation(gate) * up,
    }
    size = 2 * rows * width
    return Case(
        f"{name} {rows} x {width}",
        lambda: [random(rows, width), random(rows, width)],
        functions,
        3 * size,
        8 * size,
    )


def cross_entropy(rows: int, classes: int) -> Case:
    labels = torch.randint(classes, (rows,), device="cuda")
    forms = {
        "oncejit": oncejit.torch.cross_entropy,
        "Liger": liger.liger_cross_entropy,
        "PyTorch": functional.cross_entropy,
    }
    functions = {name: lambda logits, form=form: form(logits, labels) for name, form in forms.items()}
    size = 2 * rows * classes
    return Case(
        f"cross_entropy {rows} x {classes}", lambda: [random(rows, classes)], functions, size, 3 * size
    )


def linear_cross_entropy(rows: int, width: int, classes: int) -> Case:
    """Its floor is three matrix products, which `measure` times."""
    labels = torch.randint(classes, (rows,), device="cuda")
    functions = {
        "oncejit": lambda x, weight: oncejit.torch.linear_cross_entropy(x, weight, labels),
        "Liger": lambda x, weight: liger.liger_fused_linear_cross_entropy(x, weight, labels),
        "Liger summing in f32": lambda x, weight: liger.liger_fused_linear_cross_entropy(
            x, weight, labels, accum_dtype=torch.float32
        ),
        "PyTorch": lambda x, weight: functional.cross_entropy((x @ weight.T).float(), labels),
    }
    return Case(
        f"linear_cross_entropy {rows} x {width} x {classes}",
        lambda: [random(rows, width), random(classes, width) / width**0.5],
        functions,
        0,
        0,
    )


def cases() -> Iterator[Case]:
    for size in [(64, 4096), (8192, 4096), (16384, 8192), (262144, 128), (30011, 2560), (1024, 65536)]:
        yield rms_norm(*size)
    yield from (add_rms_norm(*size) for size in [(64, 4096), (8192, 4096)])
    yield from (
        gated(*size) for size in [("swiglu", 64, 14336), ("swiglu", 8192, 14336), ("geglu", 8191, 9216)]
    )
    yield from (cross_entropy(*size) for size in [(8192, 128256), (8192, 32000), (4096, 50257)])
    yield from (linear_cross_entropy(*size) for size in [(8192, 4096, 128256), (2903, 2048, 128256)])


def both_ways(function: Function, given: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
    outputs = function(*given)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return [*outputs, *torch.autograd.grad(outputs, given, upstream)]


def measure(case: Case, names: list[str]) -> None:
    def made() -> tuple[list[Tensor], list[Tensor]]:
        outputs = case.functions["oncejit"](*(given := [each.requires_grad_() for each in case.make()]))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return given, [torch.randn_like(each) if each.dim() else torch.ones_like(each) for each in outputs]

    given, upstream = made()
    found, expected = (both_ways(case.functions[name], given, upstream) for name in ("oncejit", "PyTorch"))
    if not all(
        (ours - theirs).float().norm() <= theirs.float().norm() / 50
        for ours, theirs in zip(found, expected, strict=True)
    ):
        raise RuntimeError(f"{case.title}: a wrong result")
    del found, expected
    duration = 100 if case.both_bytes else 1000  # matrix products slow down until the power draw settles
    if case.both_bytes:
        show(
            f"{case.title}, floor",
            {
                "kernel forward": case.forward_bytes / copy_bandwidth(),
                "kernel both": case.both_bytes / copy_bandwidth(),
            },
        )
    else:
        x, weight = (each.detach() for each in given)
        show(
            f"{case.title}, floor",
            {"both": stream_time(lambda: ((logits := x @ weight.T) @ weight, logits.T @ x), duration)},
        )

    for name, function in case.functions.items():
        if name.split()[0] not in names:
            continue
        whole = partial(both_ways, function, *made())
        figures = {"both": stream_time(whole, duration), "MiB": extra_memory(whole)}
        # Liger's losses read a count back from the device, which a graph cannot hold.
        if case.both_bytes and not (name == "Liger" and "entropy" in case.title):
            sets = [made() for _ in range(set_count(case.forward_bytes))]
            figures["kernel forward"] = kernel_time([partial(function, *each[0]) for each in sets])
            figures["kernel both"] = kernel_time([partial(both_ways, function, *each) for each in sets])
        show(f"  {name}", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the start of the operations' names")
    parser.add_argument("--names", nargs="+", default=["oncejit", "Liger", "PyTorch"])
    options = parser.parse_args()
    for case in cases():
        if case.title.startswith(options.only):
            measure(case, options.names)


if __name__ == "__main__":
    main()
