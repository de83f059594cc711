"""The values of template parameters that are not plain ints, bools or strings."""

import sys
from typing import Any

from oncejit._errors import InvalidArgumentError

_SHORT_NAMES = {
    "bool": "bool",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8_e4m3",
    "float8_e4m3fnuz": "f8_e4m3fnuz",
    "float8_e5m2": "f8_e5m2",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}


def _dtype_name(value: Any) -> str:
    """CuPy's dtypes are NumPy's."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if numpy and (
        isinstance(value, numpy.dtype) or (isinstance(value, type) and issubclass(value, numpy.generic))
    ):
        return str(numpy.dtype(value))
    return ""


def plain_value(parameter: str, value: Any) -> int | str:
    """A dtype's name in templates, or the int or bool that a NumPy scalar holds."""
    if short_name := _SHORT_NAMES.get(_dtype_name(value)):
        return short_name
    numpy = sys.modules.get("numpy")
    number = value.item() if numpy and isinstance(value, numpy.generic) else value
    if isinstance(number, int) and -(2**63) <= number < 2**63:
        return number
    raise InvalidArgumentError(
        f"{parameter} is {value!r}, but a template's parameter is a 64-bit integer, a bool, a name or one of the "
        f"dtypes {', '.join(_SHORT_NAMES)}; pass anything else to the launch, as an argument"
    )
