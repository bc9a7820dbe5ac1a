"""Kernels of Triton, CuPy and numba: finds their PTX, and turns their arguments into a launch's.

None of the three is imported here unless the program has imported it. Their private structures are
only read, and one that is not as expected means that the kernel has no PTX.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from .._calls import Scope
from .._errors import InputError
from . import cupy, numba, triton
from .launch import ForeignLaunch

_LOG = logging.getLogger("kerngraph")


def find_ptx(function: int, symbol: str) -> str | None:
    """The PTX that this `CUfunction` was made from. The native module calls this."""
    for compiler in (cupy, numba, triton):
        try:
            if ptx := compiler.find_ptx(function, symbol):
                return str(ptx)
        except Exception:
            _LOG.debug("%s failed on `%s`", compiler.__name__, symbol, exc_info=True)
    return None


def foreign_launch(
    scope: Scope, kernel: object, args: Sequence[Any], threads: Any, block: Any
) -> ForeignLaunch | None:
    """It is `None` if the kernel is not one of theirs."""
    for compiler in (cupy, numba, triton):
        if compiler.is_kernel(kernel):
            if scope.device.is_reference:
                raise InputError(
                    f"a {type(kernel).__name__} cannot run on the reference device: use "
                    "`device.twin_kernel`"
                )
            launch: ForeignLaunch = compiler.launch(scope, kernel, args, threads, block)
            return launch
    return None
