"""Records a function in captures that PyTorch has begun, and takes the graphs for ourselves.

Only in a `torch.cuda.CUDAGraph`'s capture does PyTorch draw random numbers, and tell its allocator
that a capture is open. We end that capture ourselves, and give PyTorch a tiny one to end in its
place. So we own the graph, and PyTorch cleans up even when the function has broken the capture.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._errors import Refusal
from .._frameworks import pin_workspaces
from . import driver
from .flow import Flow, Kind, Notes
from .generators import Draw, StandIns
from .sources import SourceNotes

_WAITED = (
    "a recording cannot wait for the GPU or copy from the host, as `.item()`, `if tensor:`, a "
    "boolean mask and `torch.tensor(1, device='cuda')` do: use `torch.where`, `torch.full` or "
    "`kerngraph.torch.cond`. With `eager=True`, `g.capture` calls the function each time instead"
)
_UNJOINED = "make the current stream wait for each stream that the function gave work to"


@dataclass(eq=False)
class Segment:
    """Recorded work with no loop or branch in it."""

    graph: driver.NativeGraph
    draws: list[Draw]
    node_sources: list[tuple[str, list[str], str, int]]

    def add_to_capture(self, stream: int) -> None:
        for draw in self.draws:
            draw.add_to_capture(stream)
        self.graph.add_to_capture(stream)


@dataclass(eq=False)
class Region:
    kind: Kind
    predicate: Tensor
    body: list[Segment | Region] = field(default_factory=list)


def segments_of(parts: list[Segment | Region]) -> Iterator[Segment]:
    for part in parts:
        yield from segments_of(part.body) if isinstance(part, Region) else [part]


class Resources:
    """What all recordings of one step share. Recorded kernels need it for as long as they run."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stand_ins = device, StandIns(device)
        # For each depth of nesting, the graph that keeps a memory pool alive. With one pool, a
        # loop's temporary could take the place of a tensor that the loop's next trip reads.
        self.pools: dict[int, torch.cuda.CUDAGraph] = {}
        self.cells: dict[int, object] = {}
        self.is_profiled = False


class Recorder(Flow):
    """Its stream is PyTorch's current one, and is not being captured."""

    def __init__(self, resources: Resources, stream: int, notes: Notes | None) -> None:
        super().__init__(resources.device, notes)
        self._resources, self._stream = resources, stream
        self._open: list[list[Segment | Region]] = [[]]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._sources = SourceNotes(stream) if resources.is_profiled else None
        with driver.relaxed(), torch.inference_mode(False):
            self._scratch = torch.empty(1, device=self.device)

    def record(self, call: Callable[[], Any]) -> list[Segment | Region]:
        self._begin()
        try:
            with (
                self.entered(),
                self._sources.entered() if self._sources else contextlib.nullcontext(),
            ):
                call()
        except BaseException as error:
            try:
                self._end()
            except Refusal as broken:
                if isinstance(error, Exception) and not isinstance(error, Refusal):
                    raise broken from error
            raise
        self._end()
        return self._open[0]

    @contextlib.contextmanager
    def region(self, kind: Kind, predicate: Tensor, function: Callable[..., Any]) -> Iterator[None]:
        self._end()
        region = Region(kind, predicate)
        self._open[-1].append(region)
        self._open.append(region.body)
        self._begin()
        yield
        self._end()
        self._open.pop()
        self._begin()

    def _begin(self) -> None:
        resources, self.depth = self._resources, len(self._open) - 1
        with driver.relaxed(), torch.inference_mode(False):
            pin_workspaces(self.device.index)
            graph, owner = torch.cuda.CUDAGraph(), resources.pools.get(self.depth)
            try:
                resources.stand_ins.install(graph)
                graph.capture_begin(owner and owner.pool(), capture_error_mode="thread_local")
            except BaseException:
                resources.stand_ins.remove()
                raise
        self._graph = graph

    def _end(self) -> None:
        graph, self._graph, resources = self._graph, None, self._resources
        if graph is None:
            return
        with driver.relaxed(), torch.inference_mode(False):
            try:
                recorded = driver.end_capture(self._stream)
            except driver.CallError as error:
                advice = _UNJOINED if error.code == driver.UNJOINED else _WAITED
                raise Refusal(f"cannot be recorded: {error}", advice) from None
            finally:
                resources.stand_ins.remove()
                self._close(graph)
            draws = resources.stand_ins.draws(graph)
            torch.cuda.current_stream().synchronize()
            del graph
        for draw in draws:
            resources.cells[draw.seed.data_ptr()] = draw
        if not recorded.is_empty():
            sources = self._sources.take(recorded) if self._sources else []
            self._open[-1].append(Segment(recorded, draws, sources))

    def _close(self, graph: torch.cuda.CUDAGraph) -> None:
        # After a broken capture, the CUDA runtime fails one more launch.
        with contextlib.suppress(RuntimeError):
            self._scratch.fill_(1)
        driver.begin_capture(self._stream)
        self._scratch.fill_(1)
        graph.capture_end()
        self._resources.pools.setdefault(self.depth, graph)
