"""Every training operation on inputs that nobody tuned for, beside Liger, PyTorch and the floor, worst first.

Times are of the GPU, in microseconds. Cases that move under 5 MB stay in the L2 cache, for every side alike.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from cases import both_ways, check, gradients_for, outputs_of, three_products
from sample import COUNTS, DTYPES, MODELS, Model, Point, sample
from timing import Work, copy_bandwidth, event_time, host_times, replay_time, set_count, show, stream_time
from torch import Tensor

import oncejit

Row = dict[str, Any]
PASSES = ("forward", "both")
PEERS = ("PyTorch", "Liger")  # Liger is last, since it writes over its inputs
LARGE_BYTES = 150e6
CLEARING_SECONDS = 0.5  # the driver spends bandwidth on memory that was freed
TRAINING_TEMPLATES = ("rope", "rms_norm", "gated", "cross_entropy")
TINY = Model("tiny", 192, 320, 6, 2, 64, 448)


class Arena:
    """Memory for inputs, results and graphs that is never given back, so the driver has nothing to clear."""

    def __init__(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        self.pool = torch.empty(6 * 2**30, dtype=torch.uint8, device="cuda")
        self.dtype, self.used = torch.uint8, 0
        self.keeper = torch.cuda.CUDAGraph()  # graphs' memory lasts as long as one that shares it
        reserve = partial(torch.empty, 11 * 2**30, dtype=torch.uint8, device="cuda")
        self.keeper.capture_begin()
        reserve()[:1].zero_()
        self.keeper.capture_end()
        reserve()

    def restart(self, dtype: torch.dtype) -> None:
        """Fills anew what the last case may have written over."""
        self.pool[: self.used if dtype == self.dtype else None].view(dtype).normal_()
        self.dtype, self.used = dtype, 0

    def cut(self, count: int, dtype: torch.dtype) -> Tensor:
        start = self.used
        self.used += -(-count * dtype.itemsize // 512) * 512
        # Unlike a view, `data` has its own version, so autograd does not mind writes to other parts.
        return self.pool[start : self.used].view(dtype)[:count].data

    def kernel_time(self, calls: Sequence[Work]) -> float:
        calls[0]()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self.keeper.pool())
        try:
            kept = [call() for call in calls]
        finally:
            graph.capture_end()
        return replay_time(graph, settle_seconds=0.003, repeats=5) / len(kept)


@contextmanager
def noting_failure(row: Row, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        row.setdefault("failures", {})[part] = text = f"{type(error).__name__}: {error}"[:400]
        print(f"FAILED {row['title']}: {part}: {text}", flush=True)


def measure(point: Point, peers: Sequence[str], arena: Arena, row: Row) -> None:
    arena.restart(DTYPES[point.dtype])
    case = point.case(arena.cut)
    count = min(set_count(case.forward_bytes), 24) if 0 < case.forward_bytes < 1e9 else 1
    inputs = [case.make() for _ in range(count)]
    detached = [[each.detach() for each in given] for given in inputs]
    outputs = outputs_of(case.functions["oncejit"], detached[0])
    sets = [(given, gradients_for(outputs, arena.cut)) for given in inputs]
    del outputs
    with noting_failure(row, "check"):
        check(case.functions["oncejit"], case.functions["PyTorch"], *sets[0])

    for name, size in zip(PASSES, (case.forward_bytes, case.both_bytes), strict=True):
        row[name] = {"bytes": size, "floor": size / copy_bandwidth()}
    if not case.both_bytes:
        x, weight, _ = detached[0]
        row["forward"]["floor"] = event_time([lambda: x @ weight.T])
        row["both"]["floor"] = event_time([partial(three_products, x, weight)])
    for name in ("oncejit", *peers):
        function = case.functions[name]
        timer = arena.kernel_time if case.can_replay(name) else event_time
        with noting_failure(row, name):
            row["forward"][name] = timer([partial(function, *given) for given in detached])
            row["both"][name] = timer([partial(both_ways, function, *each) for each in sets])


def compile_liger(point: Point) -> None:
    """Fills Triton's cache folder. Triton asks whether 16 divides the rows, and the rows of a multiprocessor."""
    period = 16 * torch.cuda.get_device_properties().multi_processor_count
    case = point._replace(tokens=min(point.tokens, period + point.tokens % period)).case()
    given, function = case.make(), case.functions["Liger"]
    both_ways(function, given, gradients_for(outputs_of(function, [each.detach() for each in given])))
    del given
    torch.cuda.empty_cache()


@cache
def compiled_forms(operation: str, with_peer: bool) -> dict[str, Callable[..., Any]]:
    functions = Point(operation, TINY, 5).case().functions
    names = ["oncejit", "PyTorch"] if with_peer else ["oncejit"]
    return {"oncejit": functions["oncejit"]} | {
        f"{name} compiled": torch.compile(functions[name], dynamic=True) for name in names
    }


def compare_compiled(operation: str, with_peer: bool, timed: bool) -> Row:
    """Untimed, it only compiles and checks, which many processes can do at once."""
    forms, figures = compiled_forms(operation, with_peer), {}
    large = Point(operation, MODELS[0], 2039 if "entropy" in operation else 16381)
    for point in (large, Point(operation, TINY, 5)):
        given = point.case().make()
        upstream = gradients_for(outputs_of(forms["oncejit"], given))
        whole = {name: partial(both_ways, form, given, upstream) for name, form in forms.items()}
        if not timed:
            for form in list(forms.values())[1:]:
                check(forms["oncejit"], form, given, upstream)
        elif point is large:
            figures[f"both, {large.case().title}"] = {name: stream_time(whole[name], 20) for name in forms}
        else:
            figures["host, forward"] = host_times({name: partial(forms[name], *given) for name in forms}, 3)
            figures["host, both"] = host_times(whole, 3)
    if not timed:
        torch.cuda.empty_cache()
    return figures


def template_compiles() -> dict[str, float]:
    """Milliseconds for a usual specialization of each built-in template, with no cache."""
    engine, times = oncejit.Engine(cache_dir="", remote="", read_only_caches=[]), {}
    target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    engine.builtin("gated").specializations(T="f32")[0].compile(target)  # loads the compiler
    for name in engine.builtins():
        template = engine.builtin(name)
        usual = {"T": "bf16", "Weight": "bf16", "head_dim": 128}
        settings = {each.name: usual[each.name] for each in template.parameters if each.name in usual}
        start = time.perf_counter()
        template.specializations(**settings)[0].compile(target)
        times[name] = 1e3 * (time.perf_counter() - start)
    return times


def run(points: list[Point], operations: list[str], peers: Sequence[str]) -> Iterator[Row]:
    """Everything is compiled first, on all cores, so that nothing else runs while something is timed."""
    start = time.perf_counter()
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each process would start one for every core
    processes = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))
    # A compiled function cannot leave its process, so each operation keeps one.
    owners = {operation: processes(1) for operation in operations}
    compiling = [owner.submit(compare_compiled, each, bool(peers), False) for each, owner in owners.items()]
    with processes(min(len(os.sched_getaffinity(0)), len(points) // 3 + 1, 12)) as workers:
        # Operations take turns, or the losses' large tensors would all be held at once.
        for point in sorted(points, key=lambda point: point.model) if peers else ():
            workers.submit(compile_liger, point)  # what fails here is reported when it is measured
        templates = map(oncejit.default_engine().builtin, TRAINING_TEMPLATES)
        oncejit.warm([kernel for template in templates for kernel in template.specializations()])
        if peers and points:
            with suppress(Exception):
                compile_liger(points[0])  # starts Liger and Triton here while the workers are busy
    wait(compiling)
    time.sleep(CLEARING_SECONDS)
    print(f"compiled in {time.perf_counter() - start:.0f} s", flush=True)

    for (operation, owner), compiled in zip(owners.items(), compiling, strict=True):
        row: Row = {"title": f"torch.compile, {operation}"}
        with noting_failure(row, "compiled"):
            compiled.result()
            for title, figures in (
                owner.submit(compare_compiled, operation, bool(peers), True).result().items()
            ):
                row[title] = figures
                show(f"{row['title']}, {title}", figures)
        yield row
    for owner in owners.values():
        owner.shutdown(wait=False)
    for process in multiprocessing.active_children():
        process.join()
    time.sleep(CLEARING_SECONDS)

    print(f"a copy moves {copy_bandwidth() / 1e6:.2f} TB/s; {time.perf_counter() - start:.0f} s", flush=True)
    arena = Arena()
    for point in sorted(points, key=lambda point: point.dtype):
        row = {"title": point.title(), **point._asdict(), "model": point.model.name}
        with noting_failure(row, "inputs"):
            measure(point, peers, arena, row)
        yield row
    print(f"measured after {time.perf_counter() - start:.0f} s")


def report(rows: list[Row]) -> None:
    """A pass's gap is the greater of its time over the best peer's and, if it is large, over the floor."""
    lines, behind, slow, large = [], 0, 0, 0
    for row, name in ((row, name) for row in rows for name in PASSES if "oncejit" in row.get(name, ())):
        times = row[name]
        ratio = max((times["oncejit"] / times[peer] for peer in PEERS if peer in times), default=0)
        share = times["floor"] / times["oncejit"] if not 0 < times["bytes"] < LARGE_BYTES else 0
        behind, slow, large = behind + (ratio > 1.05), slow + (0 < share < 0.85), large + (share > 0)
        cells = [f"{ratio:.2f}" if ratio else "-", f"{share:.0%}" if share else "-"]
        cells += [f"{times[each]:.1f}" if each in times else "-" for each in ("oncejit", *PEERS, "floor")]
        lines.append((max(ratio, 1 / share if share else 0), cells, f"{name} {row['title']}"))
    heading = (0, ["/ peer", "of floor", "oncejit", *PEERS, "floor"], "")
    for _, cells, title in [heading, *sorted(lines, reverse=True)]:
        print(*(f"{cell:>8}" for cell in cells), title)
    print(
        f"Of {len(lines)} passes, {behind} are more than 5% behind a peer. Of {large} large ones, {slow} are "
        f"under 85% of the floor. {sum('failures' in row for row in rows)} cases had a failure."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", help="a part of the titles to run; may be repeated")
    parser.add_argument("--no-peers", action="store_true", help="time only oncejit and the floor")
    parser.add_argument("--seed", type=int, default=0, help="another seed picks other cases")
    parser.add_argument("--out", type=Path, default=Path("build/wide.json"))
    options = parser.parse_args()

    def wanted(title: str) -> bool:
        return any(text in title for text in options.only or [""])

    points = [point for point in sample(options.seed) if wanted(point.title())]
    operations = [each for each in COUNTS if each != "head_norm" and wanted(f"torch.compile, {each}")]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    if wanted("templates"):
        rows.append({"title": "templates"})
        with noting_failure(rows[0], "compile"):
            rows[0]["ms"] = template_compiles()
            show("templates, ms to compile", rows[0]["ms"])
    try:
        with suppress(KeyboardInterrupt):
            rows.extend(run(points, operations, () if options.no_peers else PEERS))
    finally:
        options.out.write_text(json.dumps(rows))
        report(rows)
    raise SystemExit(any("failures" in row for row in rows))


if __name__ == "__main__":
    main()
