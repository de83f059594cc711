from typing import Any

from torch import Tensor, empty_like, float32

from oncejit import _native
from oncejit.torch._operation import define


def _allocate(q: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return (empty_like(q), q.new_empty(q.shape[:2], dtype=float32)) if rest[-1] else (empty_like(q),)


def _run(*inputs: Any) -> tuple[Tensor, ...]:
    q, k_cache, _, _, _, block_table, _, query_offsets, *_, return_lse = inputs
    size = _native.paged_attention_workspace_size(q, k_cache, block_table, query_offsets)
    workspace = q.new_empty(size, dtype=float32) if size else None
    outputs = _allocate(q, return_lse)
    arguments: tuple[Any, ...] = *inputs[:-1], workspace, outputs[0], outputs[1] if return_lse else None
    _native.paged_attention(*arguments)
    return outputs


_attention = define(
    "paged_attention(Tensor q, Tensor k_cache, Tensor v_cache, Tensor? k_scale, Tensor? v_scale, "
    "Tensor block_table, Tensor seq_lens, Tensor? query_offsets, Tensor? sinks, float? scale, SymInt? window, "
    "float? softcap, bool return_lse) -> Tensor[]",
    _allocate,
    _run,
)


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    query_offsets: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Attention of each sequence's newest tokens over its pages, for inference.

    q is `[tokens, heads, head_dim]`, one token a sequence unless `query_offsets` is given. The caches are
    `[pages, page_size, kv_heads, head_dim]`, or any permuted view, and already hold q's own tokens, which
    `seq_lens` counts. It gives a tensor like q and, with `return_lse`, each softmax's log-sum-exp too.
    """
    cache = k_cache, v_cache, k_scale, v_scale
    outputs = _attention(
        q, *cache, block_table, seq_lens, query_offsets, sinks, scale, window, softcap, return_lse
    )
    return tuple(outputs) if return_lse else outputs[0]
