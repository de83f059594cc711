"""Random batches on a paged cache, and plain attention to judge them by."""

import itertools
import math
from dataclasses import dataclass, field

import torch

import oncejit
import oncejit.torch


@dataclass
class Batch:
    """Slots that no sequence may read hold NaN, and cells of the table that none may read hold junk."""

    lengths: list
    queries: list = None
    kv_heads: int = 2
    group: int = 4
    head_dim: int = 64
    page_size: int = 16
    dtype: torch.dtype = torch.bfloat16
    cache_dtype: torch.dtype = None
    index_dtype: torch.dtype = torch.int32
    options: dict = field(default_factory=dict)
    device: str = "cpu"

    def __post_init__(self):
        generator = torch.Generator().manual_seed(0)
        self.counts = self.queries or [1] * len(self.lengths)
        self.starts = [0, *itertools.accumulate(self.counts)]
        self.q = torch.randn(self.starts[-1], self.kv_heads * self.group, self.head_dim, generator=generator)
        self.q = (2 * self.q).to(self.device, self.dtype)
        used = [math.ceil(length / self.page_size) for length in self.lengths]
        free = torch.randperm(sum(used) + 1, generator=generator).tolist()
        caches = torch.full((2, len(free), self.page_size, self.kv_heads, self.head_dim), torch.nan)
        table = torch.full((len(used), max(used, default=0) + 1), -77)
        self.keys_and_values = []
        for number, length in enumerate(self.lengths):
            both = torch.randn(2, length, self.kv_heads, self.head_dim, generator=generator)
            both = both.to(self.cache_dtype or self.dtype).float()
            self.keys_and_values.append(both)
            window = self.options.get("window") or length
            tokens = torch.arange(length)[max(length - self.counts[number] + 1 - window, 0) :]
            for cell in (tokens // self.page_size).unique():
                table[number, cell] = free.pop()
            caches[:, table[number, tokens // self.page_size], tokens % self.page_size] = both[:, tokens]
        self.k_cache, self.v_cache = caches.to(self.device, self.cache_dtype or self.dtype)
        self.block_table = table.to(self.device, self.index_dtype)
        self.seq_lens = self.block_table.new_tensor(self.lengths)
        self.query_offsets = self.block_table.new_tensor(self.starts) if self.queries else None

    def tensors(self):
        return self.q, self.k_cache, self.v_cache, self.block_table, self.seq_lens

    def run(self, **changes):
        options = {"query_offsets": self.query_offsets, "return_lse": True, **self.options, **changes}
        return oncejit.torch.paged_attention(*self.tensors(), **options)

    def plain(self, dtype):
        """Attention as transformers does it: products in `dtype`, and the softmax in float32 or better."""
        given = {name: each.cpu() if torch.is_tensor(each) else each for name, each in self.options.items()}
        wide = torch.promote_types(dtype, torch.float32)
        outputs, lses = [], []
        for number, length in enumerate(self.lengths):
            q = self.q[self.starts[number] : self.starts[number + 1]].to("cpu", dtype)
            k, v = (
                (each.to(wide) * given.get(name, torch.ones(1))[..., None])
                .to(dtype)
                .repeat_interleave(self.group, 1)
                for each, name in zip(self.keys_and_values[number], ("k_scale", "v_scale"), strict=True)
            )
            logits = torch.einsum("qhd,khd->qhk", q, k).to(wide) * (given.get("scale") or self.head_dim**-0.5)
            if cap := given.get("softcap"):
                logits = cap * (logits / cap).tanh()
            age = torch.arange(length - len(q), length)[:, None, None] - torch.arange(length)
            logits = logits.masked_fill((age < 0) | (age >= (given.get("window") or length)), -math.inf)
            sinks = given.get("sinks", torch.tensor(-math.inf)).to(wide).expand(logits.shape[:2])
            lse = torch.cat([logits, sinks[..., None]], -1).logsumexp(-1)
            weights = (logits - lse[..., None]).exp().nan_to_num()
            outputs.append(torch.einsum("qhk,khd->qhd", weights.to(dtype), v))
            lses.append(lse)
        return torch.cat(outputs), torch.cat(lses)

    def check(self):
        out, lse = (each.cpu() for each in self.run())
        true, true_lse = self.plain(torch.float64)
        theirs, _ = self.plain(self.dtype)
        # Judged for each token, so that one wrong token cannot hide in a large batch.
        error, their_error, size = (each.flatten(1).norm(dim=1) for each in (out - true, theirs - true, true))
        assert (error <= 2 * their_error + torch.finfo(self.dtype).eps / 2 * size).all()
        torch.testing.assert_close(lse.double(), true_lse, rtol=1e-5, atol=1e-4)
