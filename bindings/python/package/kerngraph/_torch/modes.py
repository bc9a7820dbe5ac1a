"""Dispatch modes that watch PyTorch code which is not recorded as a PyTorch step."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .._errors import PACKAGE, Hazard, Site, caller
from .._ranges import AddressSet
from .._state import Snapshot
from .memory import Reached, tensors_in
from .operators import Mode, has_subclass, is_view, operator_of
from .trace import Tracer


def _is_called_by_kerngraph(since: Any) -> bool:
    """Whether the package is on the stack between the mode and the frame that has the block."""
    frame: Any = sys._getframe(2)
    while frame and frame is not since:
        if frame.f_code.co_filename.startswith(PACKAGE):
            return True
        frame = frame.f_back
    return False


class BlockWatcher(Mode):
    """Warns of tensor code in a `with g.repeat(…)` or a like block, where it runs once, at once.

    Making new tensors and views is not warned of, as that is how steps get their arguments.
    """

    def __init__(self, site: Site, device: torch.device, frame: Any) -> None:
        super().__init__()
        self._site, self._device, self._frame = site, device, frame
        # By address, the storages that the block has made from nothing.
        self._new: set[int] = set()
        self._lines: set[tuple[str, int]] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if has_subclass(types):
            return NotImplemented
        result = func(*args, **kwargs)
        if _is_called_by_kerngraph(self._frame):
            return result
        op, outputs = operator_of(func), list(tensors_in(result))
        reads = op.name != "lift_fresh" and not op.ignores_values
        inputs = [it for it in tensors_in([args, kwargs]) if reads and it.device == self._device]
        if all(it.untyped_storage().data_ptr() in self._new for it in inputs):
            if not is_view(list(tensors_in(args)), outputs) or op.name == "lift_fresh":
                self._new.update(it.untyped_storage().data_ptr() for it in outputs)
        elif (op.written or not is_view(inputs, outputs)) and caller() not in self._lines:
            self._lines.add(caller())
            message = (
                f"has tensor code (`{op.name}`) directly in its block, which runs once, now, and "
                "is no step of the graph"
            )
            advice = "put that code in a function and pass it to `g.capture`, or move it out"
            self._site.warn(Hazard(message, advice, caller()))
        return result


@contextlib.contextmanager
def warning_of_undeclared_writes(
    site: Site, roots: Any, ordinal: int | None, written: AddressSet
) -> Iterator[None]:
    """For the warm-up of a CuPy or raw step, whose use of PyTorch cannot be undone."""
    device = torch.device("cuda", ordinal)
    with Tracer(device, None) as tracer:
        yield
    stray = [
        it
        for it in tracer.trace.touched.values()
        if not all(written.overlaps(*extent) for extent in it.written)
    ]
    reached = Reached(Snapshot(roots if stray else {}), device)
    # A tensor with no name may be one over a temporary of CuPy's.
    for touched in stray:
        if name := reached.name(touched.storage):
            message = f"changes `{name}` without declaring it, and its warm-up has changed it once"
            advice = 'declare it with `kg.update(tensor)`, or pass `framework="torch"`'
            site.warn(Hazard(message, advice, touched.line))
