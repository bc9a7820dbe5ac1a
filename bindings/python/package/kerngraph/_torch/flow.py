"""How `kerngraph.torch`'s loops and branches reach the warm-up or recording that they are in."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor

Kind = Literal["while", "if", "else"]
Notes = dict[tuple[object, int], dict[str, Any]]

_LOCAL = threading.local()


class Flow:
    """One call of a step's function, which runs each loop body and each branch exactly once."""

    def __init__(self, device: torch.device, notes: Notes | None) -> None:
        """`notes` is `None` if the step cannot hold loops and branches."""
        self.device, self._notes, self.depth = device, notes, 0
        self._counts: collections.Counter[object] = collections.Counter()

    @property
    def allows_regions(self) -> bool:
        return self._notes is not None

    def notes(self, function: Callable[..., Any]) -> dict[str, Any]:
        """What earlier calls of the step have noted about this use of a loop's body."""
        assert self._notes is not None
        code = getattr(function, "__code__", type(function))
        self._counts[code] += 1
        return self._notes.setdefault((code, self._counts[code]), {})

    def region(
        self, kind: Kind, predicate: Tensor, function: Callable[..., Any]
    ) -> contextlib.AbstractContextManager[None]:
        """Surrounds the call of a body or a branch. `predicate` is one boolean on the device."""
        raise NotImplementedError

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        outer, _LOCAL.flow = current(), self
        try:
            yield
        finally:
            _LOCAL.flow = outer


def current() -> Flow | None:
    flow: Flow | None = getattr(_LOCAL, "flow", None)
    return flow


def innermost() -> Flow:
    """For code that only a warm-up or a recording calls."""
    flow = current()
    assert flow is not None
    return flow
