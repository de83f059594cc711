"""oncejit in transformers' models."""

from oncejit.hf._patch import OPERATIONS, patch, unpatch
from oncejit.hf._report import Report
from oncejit.hf._rope import apply_rotary_pos_emb

__all__ = ["OPERATIONS", "Report", "apply_rotary_pos_emb", "patch", "unpatch"]
