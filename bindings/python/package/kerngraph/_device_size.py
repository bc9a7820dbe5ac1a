"""Sizes that are in device memory."""

from __future__ import annotations

from typing import Any

from _kerngraph import native

from ._calls import Scope
from ._errors import InputError
from ._sizes import Size, count


class DeviceSize:
    """The `grid` or `threads` of a launch, or the trips of `repeat`, from one integer element.

    The element is read each time that the launch or the loop begins. With zero, nothing runs. A
    value below zero or above `maximum` ends the run with an `InputError`.
    """

    def __init__(self, element: Any, maximum: int | Size) -> None:
        self._element, self._maximum = element, maximum
        self._divisor: int | Size = 1

    def div_ceil(self, divisor: int | Size) -> DeviceSize:
        """The quotient, rounded up."""
        quotient = DeviceSize(self._element, self._maximum)
        quotient._divisor = self._divisor * divisor
        return quotient

    def _resolve(self, scope: Scope) -> native.DeviceSize:
        view = scope.view(self._element)
        if not view._dtype.is_integer:
            raise InputError(f"a {view.dtype} element cannot be a size: use an integer")
        return view._native.device_size(
            count(self._maximum, "the maximum"), count(self._divisor, "the divisor")
        )
