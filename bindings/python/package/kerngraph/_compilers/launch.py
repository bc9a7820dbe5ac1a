"""A launch of another compiler's kernel, in the terms of its machine code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import InputError
from .._sizes import Param, Size


@dataclass
class ForeignLaunch:
    name: str
    function: int
    # What keeps the function loaded.
    owner: object
    args: list[Any]
    block: Any
    shared_bytes: int = 0
    cooperative: bool = False


def scalar(value: Any, dtype: str, what: str) -> Any:
    """The argument for a parameter of this type. Python's numbers take the parameter's width."""
    is_float = dtype in ("float32", "float64")
    if not (is_float or dtype.startswith(("int", "uint", "bool"))):
        raise InputError(f"{what} has the type {dtype}, which cannot be passed: use `g.capture`")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Param):
        if value._dtype.name == dtype:
            return value
    elif isinstance(value, Size):
        if not is_float:
            return value
    elif isinstance(value, (int, float) if is_float else int):
        return float(value) if is_float else int(value)
    raise InputError(f"{what} has the type {dtype}, and is given {value!r}: pass one of that type")
