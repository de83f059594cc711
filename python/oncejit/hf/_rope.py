from torch import Tensor

from oncejit._errors import InvalidArgumentError
from oncejit.torch import rope


def apply_rotary_pos_emb(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, position_ids: Tensor | None = None, unsqueeze_dim: int = 1
) -> tuple[Tensor, Tensor]:
    """Stands in for the function of this name in transformers and for Liger's. `position_ids` is unused.

    `unsqueeze_dim` is where q and k have their heads: 1 for `[batch, heads, seq, head_dim]`, 2 for
    `[batch, seq, heads, head_dim]`.
    """
    # transformers 5 dropped position_ids, so its fifth argument is unsqueeze_dim.
    if isinstance(position_ids, int):
        unsqueeze_dim = position_ids
    if unsqueeze_dim in (1, -3):
        return rope(q, k, cos, sin)
    if unsqueeze_dim not in (2, -2):
        raise InvalidArgumentError(
            f"apply_rotary_pos_emb: unsqueeze_dim is {unsqueeze_dim}, but must be 1 or 2"
        )
    q, k = rope(q.transpose(1, 2), k.transpose(1, 2), cos, sin)
    return q.transpose(1, 2), k.transpose(1, 2)
