"""Compiles a model's kernels side by side, instead of one by one as its first step meets them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from oncejit._errors import Error
from oncejit.hf._forwards import GATES
from oncejit.torch import cross_entropy, rms_norm, rope
from oncejit.torch._operation import is_traced

Need = tuple[Any, ...]  # a kind of call, and what it is specialized for besides dtypes


def _call(need: Need, device: torch.device, stream: torch.dtype, product: torch.dtype) -> None:
    """Readies a kernel with an empty call. `stream` is the residual's dtype, `product` a linear layer's."""

    def empty(dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=device)

    # The model may yet be moved or converted. Whatever is still wrong then, the real call will say.
    with suppress(Error):
        match need:
            case ("rope", head_dim):
                heads, table = empty(product, 1, 1, 0, head_dim), empty(stream, 0, head_dim)
                rope(heads, heads, table, table)
            case ("norm", after_product):
                x = empty(product if after_product else stream, 0, 8)
                rms_norm(x, empty(stream, 8), 1e-6)
            case ("gate", activation):
                GATES[activation][1](empty(product, 0, 8), empty(product, 0, 8))
            case ("loss",):
                cross_entropy(empty(product, 0, 8), empty(torch.int64, 0))


class Warmer:
    """A hook before the rotary embedding, which sees the device and the dtype before the first layer runs."""

    def __init__(self, needs: Iterable[Need]) -> None:
        self.needs = tuple(needs)
        self._warmed: set[tuple[Any, ...]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Warmer, (self.needs,)

    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...]) -> None:
        if args and not is_traced(args[0]):
            self.warm(args[0].device, args[0].dtype)

    def warm(self, device: torch.device, dtype: torch.dtype) -> None:
        kind = device.type
        if kind not in ("cuda", "cpu"):
            return
        setting = device, dtype, torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else dtype
        if setting in self._warmed or (kind == "cuda" and torch.cuda.is_current_stream_capturing()):
            return
        self._warmed.add(setting)
        with ThreadPoolExecutor(len(self.needs), "oncejit-warm") as pool:
            list(pool.map(lambda need: _call(need, *setting), self.needs))
