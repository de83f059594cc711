"""Compiles GPU kernel templates once, for every shape."""

from importlib import import_module
from typing import TYPE_CHECKING

from oncejit import testing
from oncejit._default import configure, counters, default_engine, freeze, load, load_source, tune, warm
from oncejit._engine import Engine
from oncejit._errors import (
    CompileError,
    DamagedError,
    DeviceError,
    Error,
    FileError,
    FrozenError,
    InvalidArgumentError,
    StormError,
    TemplateError,
    UnavailableError,
)
from oncejit._native import (
    Binary,
    Candidate,
    Counters,
    DeviceInfo,
    Event,
    Kernel,
    Manifest,
    Parameter,
    Scratch,
    Template,
    Tuning,
    Warming,
    WarmItem,
    WarmReport,
)
from oncejit._native import version as __version__

__all__ = [
    "Binary",
    "Candidate",
    "CompileError",
    "Counters",
    "DamagedError",
    "DeviceError",
    "DeviceInfo",
    "Engine",
    "Error",
    "Event",
    "FileError",
    "FrozenError",
    "InvalidArgumentError",
    "Kernel",
    "Manifest",
    "Parameter",
    "Scratch",
    "StormError",
    "Template",
    "TemplateError",
    "Tuning",
    "UnavailableError",
    "WarmItem",
    "WarmReport",
    "Warming",
    "__version__",
    "configure",
    "counters",
    "default_engine",
    "freeze",
    "load",
    "load_source",
    "testing",
    "tune",
    "warm",
]

if TYPE_CHECKING:
    from oncejit import hf as hf
    from oncejit import torch as torch
else:

    def __getattr__(name):
        """These two import PyTorch, so they wait for their first use."""
        if name in ("hf", "torch"):
            return import_module(f"oncejit.{name}")
        raise AttributeError(f"module 'oncejit' has no attribute {name!r}")
