"""One call for a graph that exists."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ._device import Device
from ._dtypes import natural
from ._errors import InputError, Site, caller
from ._executable import Executable
from ._graph import Graph
from ._streams import active_torch


def optimize(
    graph: Any, device: Device | None = None, *, without: Iterable[str] = ()
) -> Executable:
    """An executable that does what a graph does, with nothing to declare.

    `graph` is a `torch.cuda.CUDAGraph` that was made with `keep_graph=True`, a CuPy graph, or a
    `CUgraph` as a number. It stays yours and unaltered. If it is one chain, its kernels from
    Triton, `torch.compile`, CuPy and numba are overlapped and fused. Keep its arrays alive.
    """
    torch, handle = active_torch(), getattr(graph, "graph", graph)
    is_torch = torch is not None and isinstance(graph, torch.cuda.CUDAGraph)
    if is_torch:
        try:
            handle = graph.raw_cuda_graph()
        except (AttributeError, RuntimeError) as error:
            raise InputError(
                "PyTorch has not kept this graph: make it with `CUDAGraph(keep_graph=True)`, which "
                "needs PyTorch 2.8, and capture it first"
            ) from error
    handle = natural(handle, "the graph's handle", 64)
    ours = Graph(device or Device.cuda(torch.cuda.current_device() if torch else 0), "optimized")
    ours.import_graph(handle, keep=graph, pageable="live", label="the graph")
    executable = ours.compile(without=without)
    if is_torch:
        from ._torch.pointers import frozen_random_numbers

        for hazard in frozen_random_numbers(handle):
            Site("the graph", caller()).warn(hazard)
    return executable
