"""Sets of addresses."""

from __future__ import annotations

import bisect
from collections.abc import Iterable

# A range of bytes, as its first address and its length.
Extent = tuple[int, int]


class AddressSet:
    """The union of some extents. A query takes logarithmic time."""

    def __init__(self, extents: Iterable[Extent]) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for start, nbytes in sorted(extents):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], start + nbytes)
            elif nbytes:
                self._starts.append(start)
                self._ends.append(start + nbytes)

    def covers(self, start: int, nbytes: int = 1) -> bool:
        at = bisect.bisect_right(self._starts, start) - 1
        return at >= 0 and start + nbytes <= self._ends[at]

    def overlaps(self, start: int, nbytes: int) -> bool:
        at = bisect.bisect_left(self._starts, start + nbytes) - 1
        return nbytes > 0 and at >= 0 and start < self._ends[at]
