"""Notes which module, operator and line made each node of a recording, for a profile."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .._errors import PACKAGE, caller
from . import driver
from .operators import Mode, has_subclass, operator_of

# The scopes around an operator and then its name; its file; its line.
Source = tuple[list[str], str, int]


def _modules() -> list[str]:
    """The classes of the modules that are being called on this thread, outermost first."""
    found = []
    frame: Any = sys._getframe(1)
    while frame := frame.f_back:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "_call_impl" else None
        if isinstance(owner, torch.nn.Module):
            found.append(type(owner).__name__)
    return found[::-1]


class SourceNotes(Mode):
    def __init__(self, stream: int) -> None:
        super().__init__()
        self._stream = stream
        self._ranges: list[str] = []
        # By the position of a node in the capture that is open.
        self._sources: dict[int, Source] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if has_subclass(types):
            return NotImplemented
        before = driver.captured_count(self._stream)
        result = func(*args, **(kwargs or {}))
        if made := range(before, driver.captured_count(self._stream)):
            scopes, (file, line) = _modules(), caller()
            # Autograd's thread has no frame of the user's.
            if file.startswith((PACKAGE, torch.__path__[0])):
                scopes, file, line = ["backward"], "", 0
            source = [*self._ranges, *scopes, operator_of(func).name], file, line
            self._sources.update(dict.fromkeys(made, source))
        return result

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        nvtx: Any = torch.cuda.nvtx
        push, pop = nvtx.range_push, nvtx.range_pop

        def note_push(msg: str) -> Any:
            self._ranges.append(str(msg))
            return push(msg)

        def note_pop() -> Any:
            del self._ranges[-1:]
            return pop()

        nvtx.range_push, nvtx.range_pop = note_push, note_pop
        try:
            with self:
                yield
        finally:
            nvtx.range_push, nvtx.range_pop = push, pop

    def take(self, graph: driver.NativeGraph) -> list[tuple[str, list[str], str, int]]:
        """The name and the source of each node of the capture that has just ended."""
        sources, self._sources = self._sources, {}
        names = enumerate(graph.node_names())
        return [(name, *sources.get(at, ([], "", 0))) for at, name in names if name]
