"""Finds the NVRTC or HIPRTC that PyTorch's install brought, without importing PyTorch."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

# Under the `nvidia` package, by CUDA's major version, the newest first.
_WHEEL_FILES = {"13": "cu13/lib/libnvrtc.so.13", "12": "cuda_nvrtc/lib/libnvrtc.so.12"}


def _files_in(package: str, name: str) -> list[Path]:
    spec = find_spec(package)
    folders = spec.submodule_search_locations if spec else None
    return [file for folder in folders or () if (file := Path(folder, name)).is_file()]


def _cuda_majors() -> list[str]:
    """PyTorch's own where it has one, since that is known to suit the driver."""
    for file in _files_in("torch", "version.py"):
        if match := re.search(rb"""^cuda\b.*= *["'](\d+)\.""", file.read_bytes(), re.MULTILINE):
            return [match[1].decode()]
    return list(_WHEEL_FILES)


def installed_nvrtc() -> Path | None:
    """None leaves the choice to the library: `ONCEJIT_NVRTC` is set, or no wheel fits."""
    if os.environ.get("ONCEJIT_NVRTC"):
        return None
    names = [_WHEEL_FILES[major] for major in _cuda_majors() if major in _WHEEL_FILES]
    return next((file for name in names for file in _files_in("nvidia", name)), None)


def installed_hiprtc() -> Path | None:
    """The same for PyTorch on ROCm, whose wheel holds the whole of HIP."""
    if os.environ.get("ONCEJIT_HIPRTC"):
        return None
    return next(iter(_files_in("torch", "lib/libhiprtc.so")), None)
