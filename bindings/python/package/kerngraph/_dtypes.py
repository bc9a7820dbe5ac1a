"""Element types, and the numbers that fit them."""

from __future__ import annotations

import numbers
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import InputError


@dataclass(frozen=True)
class DType:
    name: str
    # What the host is given: unsigned integers if NumPy has no such type.
    numpy: np.dtype[Any]
    # What the native module is told.
    code: str

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def is_integer(self) -> bool:
        return self.name.startswith(("int", "uint", "bool"))

    @property
    def is_half(self) -> bool:
        return self.name in ("float16", "bfloat16")

    def half_bits(self, value: Any) -> int:
        """The bits of the nearest 16-bit float."""
        if self.name == "float16":
            return int(np.float16(self.number(value)).view(np.uint16))
        single = np.float32(DTYPES["float32"].number(value))
        bits = int(single.view(np.uint32))
        return 0x7FC0 if np.isnan(single) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16

    def require_scalar(self, what: str) -> None:
        if not self.is_integer and self.name not in ("float32", "float64"):
            raise InputError(
                f"{what} cannot be of type {self.name}: use an integer type, float32 or float64"
            )

    def number(self, value: Any) -> int | float:
        """The value, if this type holds it. A float may be rounded."""
        if not isinstance(value, (numbers.Real, np.bool_)):
            raise TypeError(f"a number is needed here, not {type(value).__name__}")
        if not self.is_integer:
            if float(np.finfo(self.numpy).max) < abs(float(value)) < float("inf"):
                raise InputError(f"{value} is too large for {self.name}: use a wider type")
            return float(value)
        if not isinstance(value, (numbers.Integral, np.bool_)):
            raise InputError(f"{value!r} is not an integer, as {self.name} needs: round it")
        limits = np.iinfo(self.code)
        most = 1 if self.name == "bool" else limits.max
        if not limits.min <= int(value) <= most:
            raise InputError(
                f"{value} does not fit {self.name}, which holds {limits.min} to {most}"
            )
        return int(value)


def _table() -> dict[str, DType]:
    own = "u1 u2 u4 u8 i1 i2 i4 i8 f4 f8 c8 c16".split()
    rows = [(np.dtype(code).name, code, code) for code in own]
    rows += [("bool", "?", "u1"), ("float16", "f2", "u2"), ("bfloat16", "u2", "u2")]
    rows += [("float8_e4m3fn", "u1", "u1"), ("float8_e5m2", "u1", "u1")]
    return {name: DType(name, np.dtype(host), code) for name, host, code in rows}


DTYPES = _table()


def dtype_of(given: Any) -> DType:
    """The type that a name, a NumPy type or a PyTorch type means."""
    name = str(given).removeprefix("torch.")
    if name not in DTYPES and given is not None:
        try:
            name = str(np.dtype(given))
        except TypeError:
            pass
    if name not in DTYPES:
        raise InputError(
            f"the element type {name} is not one of {', '.join(DTYPES)}: convert the array, "
            "or view it as uint8"
        )
    return DTYPES[name]


def natural(value: Any, what: str, bits: int = 63) -> int:
    """A count, a length or a handle."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} is a {type(value).__name__}, and must be an integer") from None
    if not 0 <= number < 1 << bits:
        raise InputError(f"{what} is {number}, and must be from 0 to {(1 << bits) - 1}")
    return number
