"""The address and shape that a captured step's argument has in one call."""

from __future__ import annotations

import ctypes
from typing import Any

from ._views import View, array_interface


class Pointer:
    """An argument of a "raw" step, valid during that call. It has the CUDA array interface."""

    def __init__(self, view: View, address: int, nbytes: int) -> None:
        self.address, self.nbytes = address, nbytes
        self.shape: tuple[int, ...] = view._shape_for(nbytes)
        self.dtype = view.dtype
        self._dtype = view._dtype

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return array_interface(self.address, self.shape, self._dtype, False)

    def _on_host(self) -> memoryview:
        """Its bytes, on the reference device."""
        return memoryview((ctypes.c_char * self.nbytes).from_address(self.address))
