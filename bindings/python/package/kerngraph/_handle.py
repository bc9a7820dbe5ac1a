"""The part of a device that views, streams and kernels need."""

from __future__ import annotations

import weakref
from typing import Any

from _kerngraph import native


class DeviceHandle:
    """An open device. `Device` adds the methods that make buffers, modules and streams."""

    def __init__(self, device: native.Device, ordinal: int | None) -> None:
        self._native, self._ordinal = device, ordinal
        # The `Memory` of each array that is borrowed at present.
        self._borrowed: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()

    @property
    def is_reference(self) -> bool:
        """Whether it is a reference device."""
        return self._ordinal is None
