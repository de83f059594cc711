"""The built-in operations on PyTorch tensors, with autograd and torch.compile."""

import torch

if torch.__version__ < "2.8.0.dev0":  # it compares as a version, not as text
    raise ImportError(
        f"oncejit's operations need PyTorch 2.8 or later, and this is {torch.__version__}; upgrade it. "
        "Your own kernels, from oncejit.load, do not need that."
    )

from oncejit.torch._cross_entropy import cross_entropy
from oncejit.torch._decode_step import decode_step
from oncejit.torch._gated import geglu, swiglu
from oncejit.torch._linear_cross_entropy import linear_cross_entropy
from oncejit.torch._paged_attention import paged_attention
from oncejit.torch._rms_norm import add_rms_norm, rms_norm
from oncejit.torch._rope import rope

__all__ = [
    "add_rms_norm",
    "cross_entropy",
    "decode_step",
    "geglu",
    "linear_cross_entropy",
    "paged_attention",
    "rms_norm",
    "rope",
    "swiglu",
]
