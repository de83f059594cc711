"""The benchmarks' ways to measure. Times are in microseconds."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from triton.testing import do_bench

Work = Callable[[], object]


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype)


def stream_time(work: Work, milliseconds: int = 100) -> float:
    """Between events around one call, after the L2 cache is flushed. A slow host shows in it."""
    return 1e3 * do_bench(work, warmup=milliseconds // 2, rep=milliseconds, return_mode="median")


def kernel_time(calls: Sequence[Work]) -> float:
    """For one of the calls, replayed as a graph. Between them they should touch more than the L2 cache holds."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        calls[0]()
    with torch.cuda.graph(graph, stream=side):
        kept = [call() for call in calls]  # or every call would write to the same memory
    # A capture begins by freeing memory, and the driver then spends bandwidth on clearing it.
    return replay_time(graph, settle_seconds=0.2, repeats=11) / len(kept)


def between_events(work: Work) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    end.record()
    end.synchronize()
    return 1e3 * start.elapsed_time(end)


def replay_time(graph: torch.cuda.CUDAGraph, settle_seconds: float, repeats: int) -> float:
    settled = time.perf_counter() + settle_seconds
    while time.perf_counter() < settled:
        graph.replay()
        torch.cuda.synchronize()
    times = []
    for _ in range(repeats):
        graph.replay()  # keeps the GPU busy while the timed one is queued
        times.append(between_events(graph.replay))
    return statistics.median(times)


def event_time(calls: Sequence[Work]) -> float:
    """For one of the calls, where a graph cannot hold them. A slow host shows in it."""
    calls[0]()
    return statistics.median(between_events(calls[turn % len(calls)]) for turn in range(1, 4))


def set_count(bytes_moved: float) -> int:
    """How many sets of buffers keep each out of the L2 cache until its next turn."""
    return min(max(int(600e6 / bytes_moved), 2), 200)


def host_times(works: dict[str, Work], rounds: int = 30) -> dict[str, float]:
    """Wall time for one tiny call. The works take turns, so that a busy moment slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(100):
                work()
            times[name].append((time.perf_counter() - start) * 1e4)
    return {name: statistics.median(each) for name, each in times.items()}


def extra_memory(work: Work) -> float:
    """The most MiB that a call holds beyond what was held before it."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


@cache
def copy_bandwidth() -> float:
    """Bytes read and written in a microsecond."""
    source = random(2**29)
    copy = torch.empty_like(source)
    return 2**31 / stream_time(lambda: copy.copy_(source))


def from_cold(*arguments: str) -> Any:
    """Runs this script again with empty caches, and gives the JSON on its last line."""
    with tempfile.TemporaryDirectory() as folder:
        names = ("ONCEJIT_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
        caches = {name: f"{folder}/{name}" for name in names}
        command = [sys.executable, sys.argv[0], *arguments]
        output = subprocess.run(
            command, env=os.environ | caches, check=True, stdout=subprocess.PIPE, text=True
        ).stdout
    return json.loads(output.splitlines()[-1])


def show(title: str, figures: dict[str, float]) -> None:
    print(
        f"{title}: "
        + ", ".join(f"{name} {value:,.{2 if value < 20 else 1}f}" for name, value in figures.items()),
        flush=True,
    )
