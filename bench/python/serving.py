"""Paged attention beside the floor, cuDNN and FlashInfer's XQA, and the decode step beside separate launches."""

import argparse
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from timing import Work, copy_bandwidth, host_times, kernel_time, random, set_count, show
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from oncejit.torch import decode_step, paged_attention, rms_norm, rope


@dataclass
class Shape:
    title: str
    lengths: list[int]
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    page_size: int = 16
    queries: int = 1
    window: int | None = None
    cache_dtype: torch.dtype = torch.bfloat16
    heads_first: bool = False

    def bytes_read(self) -> int:
        tokens = sum(min(length, self.window or length) for length in self.lengths)
        return 2 * tokens * self.kv_heads * self.head_dim * self.cache_dtype.itemsize


def shapes() -> Iterator[Shape]:
    for count, size in ((1, 1), (1, 32), (8, 4), (20, 4), (64, 4), (256, 1)):
        yield Shape(f"{count} x {size}k", [size * 1024] * count)
    yield Shape("1 x 32k with 63 x 512", [32768] + [512] * 63)
    uneven = (
        torch.empty(64).log_normal_(7, 1, generator=torch.Generator().manual_seed(0)).int().add(1).tolist()
    )
    yield Shape("64 log-normal", uneven)
    for count, length in ((1, 4096), (1, 131072), (32, 700), (512, 200)):
        yield Shape(f"{count} x {length}", [length] * count)
    variants = {
        "heads first": {"heads_first": True},
        "group 1": {"kv_heads": 32},
        "group 7": {"heads": 28, "kv_heads": 4},
        "group 16": {"kv_heads": 2},
        "head_dim 64": {"head_dim": 64},
        "head_dim 96": {"head_dim": 96},
        "head_dim 256": {"heads": 16, "head_dim": 256},
        "fp8": {"cache_dtype": torch.float8_e4m3fn},
        "window 1024": {"window": 1024},
        "pages of 1": {"page_size": 1},
        "pages of 256": {"page_size": 256},
        "4 queries": {"queries": 4},
        "8 queries": {"queries": 8},
    }
    for title, changes in variants.items():
        yield Shape(f"64 log-normal, {title}", [length + 8 for length in uneven], **changes)


class Batch:
    """Every page is a sequence's own, and they are shuffled."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.q = random(len(shape.lengths) * shape.queries, shape.heads, shape.head_dim)
        self.seq_lens = self.q.new_tensor(shape.lengths, dtype=torch.int32)
        used = [-(-length // shape.page_size) for length in shape.lengths]
        pages = torch.randperm(sum(used), dtype=torch.int32, device=self.q.device)
        self.table = torch.nn.utils.rnn.pad_sequence(list(pages.split(used)), batch_first=True)
        page = (shape.kv_heads, shape.page_size) if shape.heads_first else (shape.page_size, shape.kv_heads)
        self.stored = tuple(random(sum(used), *page, shape.head_dim).to(shape.cache_dtype) for _ in "kv")
        self.caches = [each.transpose(1, 2) if shape.heads_first else each for each in self.stored]
        starts = self.seq_lens.new_tensor(range(0, len(self.q) + 1, shape.queries))
        self.options = {"window": shape.window, "query_offsets": starts if shape.queries > 1 else None}

    def unpaged(self, number: int) -> list[Tensor]:
        """A sequence's keys and values, as `[kv_heads, length, head_dim]`."""
        length, table = self.shape.lengths[number], self.table[number]
        return [each[table].flatten(0, 1)[:length].transpose(0, 1).bfloat16() for each in self.caches]

    def check(self, name: str, out: Tensor) -> None:
        shape = self.shape
        for number in {0, len(shape.lengths) - 1}:
            rows = slice(number * shape.queries, (number + 1) * shape.queries)
            tokens = torch.arange(shape.lengths[number], device=out.device)
            age = tokens[-shape.queries :, None] - tokens
            mask = (age >= 0) & (age < (shape.window or len(tokens)))
            inputs = (each.double() for each in (self.q[rows].transpose(0, 1), *self.unpaged(number)))
            true = scaled_dot_product_attention(*inputs, mask, enable_gqa=True).transpose(0, 1)
            # With an 8-bit cache, XQA rounds the queries and the weights to 8 bits too.
            tolerance = 0.1 if name == "XQA" and shape.cache_dtype.itemsize == 1 else 0.01
            if not (out[rows] - true).norm() < tolerance * true.norm():
                raise RuntimeError(f"{shape.title}: a wrong result from {name}")


def by_oncejit(batch: Batch) -> Work:
    return partial(paged_attention, batch.q, *batch.caches, batch.table, batch.seq_lens, **batch.options)


def by_cudnn(batch: Batch) -> Work:
    k, v = map(torch.stack, zip(*map(batch.unpaged, range(len(batch.q))), strict=True))

    def work() -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(batch.q[:, :, None], k, v, enable_gqa=True)[:, :, 0]

    return work


def by_xqa(workspace: Tensor, batch: Batch) -> Work:
    shape = batch.shape
    return partial(
        importlib.import_module("flashinfer.decode").xqa_batch_decode_with_kv_cache,
        *(batch.q, batch.stored, workspace, batch.table, batch.seq_lens, max(shape.lengths)),
        bmm1_scale=shape.head_dim**-0.5,
        window_left=(shape.window or 0) - 1,
        kv_layout="HND" if shape.heads_first else "NHD",
    )


def time_apart(works: list[Work]) -> float:
    """With an ordinary kernel between the calls, less that kernel's own time."""
    between = random(1).neg_
    apart = [partial(lambda work: (between(), work()), work) for work in works]
    return kernel_time(apart) - kernel_time([between] * 100)


def measure_attention(shape: Shape) -> None:
    batches = [Batch(shape) for _ in range(set_count(shape.bytes_read()))]
    makers: dict[str, Callable[[Batch], Work]] = {"oncejit": by_oncejit}
    if len(set(shape.lengths)) == 1 and (shape.window, shape.queries) == (None, 1):
        makers["cuDNN, unpaged"] = by_cudnn
    if (
        importlib.util.find_spec("flashinfer")
        and (shape.queries, shape.page_size) == (1, 16)
        and shape.head_dim != 96
    ):
        makers["XQA"] = partial(by_xqa, batches[0].q.new_zeros(2**28, dtype=torch.uint8))
    figures = {"floor": shape.bytes_read() / copy_bandwidth()}
    for name, make in makers.items():
        works = [make(batch) for batch in batches]
        try:
            batches[0].check(name, works[0]())
        except (RuntimeError, ValueError, AssertionError) as error:
            if name == "oncejit":
                raise
            print(f"{name} cannot run {shape.title}: {error}"[:300])
            continue
        works *= max(20 // len(works), 1)
        figures[name] = kernel_time(works)
        if name == "oncejit":
            figures["with no overlap"] = time_apart(works)
    show(f"attention {shape.title}", figures)


def measure_step(tokens: int) -> None:
    q, k, v = random(tokens, 48, 128).split([32, 8, 8], 1)
    q_weight, k_weight = random(2, 128)
    cos, sin = random(2, 8192, 128)
    positions = torch.randint(8192, (tokens,), device=q.device)
    slots = torch.randperm(16384, device=q.device)[:tokens]
    caches, separate_caches = q.new_zeros(2, 2, 1024, 16, 8, 128)

    def fused() -> Tensor:
        return decode_step(q, k, v, cos, sin, positions, *caches, slots, q_weight=q_weight, k_weight=k_weight)

    def separate() -> Tensor:
        heads = (
            rms_norm(x, weight, 1e-6).transpose(0, 1)[None] for x, weight in ((q, q_weight), (k, k_weight))
        )
        q_out, k_out = (each[0].transpose(0, 1) for each in rope(*heads, cos, sin, positions=positions))
        for cache, rows in zip(separate_caches, (k_out, v), strict=True):
            cache.flatten(0, 1).index_copy_(0, slots, rows)
        return q_out

    torch.testing.assert_close((fused(), caches), (separate(), separate_caches), rtol=0.02, atol=0.1)
    works = {"fused": fused, "separate": separate}
    show(f"decode step, {tokens} tokens", {name: kernel_time([work] * 32) for name, work in works.items()})
    if tokens == 1:
        show("host time for a call", host_times(works | {"attention": by_oncejit(Batch(Shape("", [300])))}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the titles of attention's shapes, or `step`")
    only = parser.parse_args().only
    for shape in shapes():
        if only in shape.title:
            measure_attention(shape)
    for tokens in (1, 8, 64, 8192) if only in "step" else ():
        measure_step(tokens)


if __name__ == "__main__":
    main()
