"""oncejit in transformers' models."""

from oncejit.hf._rope import apply_rotary_pos_emb

__all__ = ["apply_rotary_pos_emb"]
