"""Compiles GPU kernel templates once, for every shape."""

from typing import Any

from oncejit import _native
from oncejit._errors import Error, InvalidArgumentError
from oncejit._native import Engine, default_engine

__all__ = ["Engine", "Error", "InvalidArgumentError", "configure", "default_engine"]


def configure(**options: Any) -> None:
    _native.set_default_engine(Engine(**options))
