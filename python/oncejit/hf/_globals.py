from types import CellType, FunctionType
from typing import Any

from oncejit.hf._classes import Forward


def with_globals(function: Any, names: dict[str, Any]) -> Forward:
    """A copy of transformers' own function, and of its decorators, that sees other values for some globals."""
    scope, closure = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        replacement = CellType(with_globals(inner, names))
        closure = tuple(replacement if cell.cell_contents is inner else cell for cell in closure)
    else:
        scope = scope | names
        del scope["__name__"]  # or torch.compile would look the globals up in the module of that name
    # It also keeps what it compiles with the code object, so that is a copy too.
    copy = FunctionType(function.__code__.replace(), scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
