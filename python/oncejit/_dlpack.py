"""What the extension calls for arrays whose library lacks DLPack's C exchange API."""

import sys
from typing import Any


def capsule(array: Any) -> Any:
    """With no stream named, a GPU library makes the default stream wait for the array."""
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # the array API's way to tell a producer from before DLPack 1, which never copies
        return array.__dlpack__()


def cupy_capsule(array: Any) -> Any:
    """The launch goes to CuPy's own current stream, so nothing needs to wait."""
    return array.__dlpack__(stream=-1)


def cupy_stream(device: int) -> Any:
    return sys.modules["cupy"].cuda.get_current_stream(device).ptr


def torch_stream(device: int) -> Any:
    return sys.modules["torch"].cuda.current_stream(device).cuda_stream
