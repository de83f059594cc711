from typing import Any, Literal

from torch import Tensor, empty_like, is_grad_enabled
from torch._C import _is_alias_of  # type: ignore[attr-defined]

from oncejit import _native
from oncejit._errors import InvalidArgumentError
from oncejit.torch._operation import define


def _make_safe_to_write(cache: Any) -> None:
    """Inductor writes to the wrong pages of two kinds of view. `cache` is a tracer's fake tensor."""
    # It takes a symbolic offset for 0. Asking for a value makes that a constant of the graph.
    if not isinstance(cache.storage_offset(), int):
        for number in (*cache.shape, *cache.stride(), cache.storage_offset()):
            int(number)
    # And it rebuilds inputs that share memory from the offsets that it met first.
    shapes = getattr(getattr(cache, "fake_mode", None), "shape_env", None)
    tracked = getattr(shapes, "tracked_fakes", None) or ()
    inputs = {id(each.fake): each.fake for each in tracked if getattr(each.source, "member", "") != "_base"}
    if sum(isinstance(each, Tensor) and _is_alias_of(each, cache) for each in inputs.values()) > 1:
        raise InvalidArgumentError(
            "decode_step: torch.compile cannot safely write to caches that reach it as several views of one "
            "tensor; give the compiled function that tensor and slice it there, or allocate each cache by itself"
        )


def _allocate(*inputs: Any) -> Tensor:
    for cache in inputs[6:8]:
        _make_safe_to_write(cache)
    return empty_like(inputs[0])


def _run(*inputs: Any) -> Tensor:
    q_out = empty_like(inputs[0])
    arguments: tuple[Any, ...] = *inputs, q_out
    _native.decode_step(*arguments)
    return q_out


_step = define(
    "decode_step(Tensor q, Tensor k, Tensor v, Tensor cos, Tensor sin, Tensor positions, Tensor(a!) k_cache, "
    "Tensor(b!) v_cache, Tensor? k_scale, Tensor? v_scale, Tensor slots, Tensor? q_weight, Tensor? k_weight, "
    "float eps, str rounding, bool interleaved, SymInt? rotary_dim) -> Tensor",
    _allocate,
    _run,
)


def decode_step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    *,
    q_weight: Tensor | None = None,
    k_weight: Tensor | None = None,
    eps: float = 1e-6,
    rounding: Literal["llama", "fp32", "gemma"] = "llama",
    interleaved: bool = False,
    rotary_dim: int | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> Tensor:
    """Normalizes and rotates q and k, writes k and v to their slots of the caches, and gives the new q.

    q, k and v are `[tokens, heads, head_dim]`, and cos and sin `[rows, width]`. A slot is
    `page * page_size + place`; a negative one is not written. Heads are normalized only where a weight is given.
    """
    tensors = q, k, v, cos, sin, positions, k_cache, v_cache, k_scale, v_scale, slots, q_weight, k_weight
    if is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in tensors):
        raise InvalidArgumentError("decode_step: it has no derivative, so call it under torch.no_grad()")
    q_out: Tensor = _step(*tensors, eps, rounding, interleaved, rotary_dim)
    return q_out
