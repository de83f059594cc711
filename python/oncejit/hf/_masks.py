"""Spares a step its one wait for the device.

transformers numbers the positions itself where the caller gave none, and then reads them back to see whether they
hold packed sequences. They cannot. The read keeps the host from queueing a step while the last one still runs.
"""

import inspect
from functools import partial
from typing import Any

from torch.compiler import is_dynamo_compiling

from oncejit.hf._classes import Forward
from oncejit.hf._globals import with_globals

MASK_MAKERS = ("create_causal_mask", "create_sliding_window_causal_mask")


def _without_positions(package: dict[str, Any], name: str, /, **arguments: Any) -> Any:
    """Somebody's own mask may take the place of transformers' at any time, and have a use for the positions."""
    make_mask = package[name]
    if getattr(make_mask, "__module__", None) == "transformers.masking_utils":
        arguments["position_ids"] = None
    return make_mask(**arguments)


def stack(original: Any) -> Forward:
    usual = original.forward
    known = inspect.unwrap(usual).__globals__
    unpacked = with_globals(usual, {name: partial(_without_positions, known, name) for name in MASK_MAKERS})
    place = list(inspect.signature(usual).parameters).index("position_ids")

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        numbered_by_caller = len(args) >= place or kwargs.get("position_ids") is not None
        return (usual if numbered_by_caller or is_dynamo_compiling() else unpacked)(self, *args, **kwargs)

    return forward
