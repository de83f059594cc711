"""The training operations in bf16, beside Liger, QuACK, PyTorch and the floor."""

import argparse
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import cases
from cases import Case, both_ways, check, gradients_for, outputs_of, three_products
from timing import copy_bandwidth, extra_memory, kernel_time, set_count, show, stream_time
from torch import Tensor


def published_cases() -> Iterator[Case]:
    dense = cases.Source()
    for size in [(64, 4096), (8192, 4096), (16384, 8192), (262144, 128), (30011, 2560), (1024, 65536)]:
        yield cases.rms_norm(dense, *size)
    for size in [(64, 4096), (8192, 4096)]:
        yield cases.add_rms_norm(dense, *size)
    for size in [("swiglu", 64, 14336), ("swiglu", 8192, 14336), ("geglu", 8191, 9216)]:
        yield cases.gated(dense, *size)
    for size in [(8192, 128256), (8192, 32000), (4096, 50257)]:
        yield cases.cross_entropy(dense, *size)
    for size in [(8192, 4096, 128256), (2903, 2048, 128256)]:
        yield cases.linear_cross_entropy(dense, *size)


def measure(case: Case, names: list[str]) -> None:
    def made() -> tuple[list[Tensor], list[Tensor]]:
        given = case.make()
        return given, gradients_for(outputs_of(case.functions["oncejit"], given))

    given, upstream = made()
    duration = 100 if case.both_bytes else 1000  # matrix products slow down until the power draw settles
    if case.both_bytes:
        floor = {
            "kernel forward": case.forward_bytes / copy_bandwidth(),
            "kernel both": case.both_bytes / copy_bandwidth(),
        }
    else:
        floor = {"both": stream_time(partial(three_products, given[0].detach(), given[1].detach()), duration)}
    show(f"{case.title}, floor", floor)
    check(case.functions["oncejit"], case.functions["PyTorch"], given, upstream)

    for name, function in case.functions.items():
        if name.split()[0] not in names:
            continue
        if name == "QuACK":
            try:
                check(function, case.functions["PyTorch"], given, upstream)
            except Exception as error:  # its compiler's errors have no narrower base
                print(" ", " ".join(f"QuACK cannot run {case.title}: {error}".split())[:300], flush=True)
                continue
        whole = partial(both_ways, function, *made())
        figures = {"both": stream_time(whole, duration), "MiB": extra_memory(whole)}
        if case.can_replay(name):
            sets = [made() for _ in range(set_count(case.forward_bytes))]
            figures["kernel forward"] = kernel_time([partial(function, *each[0]) for each in sets])
            figures["kernel both"] = kernel_time([partial(both_ways, function, *each) for each in sets])
        show(f"  {name}", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the start of the operations' names")
    names = ["oncejit", "Liger", "PyTorch", *(["QuACK"] if find_spec("quack") else [])]
    parser.add_argument("--names", nargs="+", default=names)
    options = parser.parse_args()
    for case in published_cases():
        if case.title.startswith(options.only):
            measure(case, options.names)


if __name__ == "__main__":
    main()
