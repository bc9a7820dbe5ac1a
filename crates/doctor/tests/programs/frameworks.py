"""Graphs in PyTorch and CuPy, run and marked like the cases of cases.h."""

import contextlib
import sys
from typing import Any


def fails_unless(fixed: bool) -> Any:
    return contextlib.nullcontext() if fixed else contextlib.suppress(RuntimeError)


def timed_events(fixed: bool) -> None:
    import torch

    x = torch.ones(1024, device="cuda")
    start = torch.cuda.Event(enable_timing=True, external=fixed)
    stop = torch.cuda.Event(enable_timing=True, external=fixed)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        start.record()  # related
        x.mul_(2)
        stop.record()
    graph.replay()
    torch.cuda.synchronize()
    with fails_unless(fixed):
        start.elapsed_time(stop)  # error[captured-event]


def item_in_a_capture(fixed: bool) -> None:
    import torch

    x = torch.ones(1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with fails_unless(fixed), torch.cuda.graph(graph):  # related
        total = x.sum()
        x.div_(total if fixed else total.item())  # error[capture-broken]


def training_step(fixed: bool) -> None:
    import torch

    layers = [torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Dropout()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 1)).cuda()
    x = torch.randn(64, 256, device="cuda")

    def step() -> None:
        model(x).square().mean().backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.01 * weights.grad
                weights.grad = None

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for _ in range(10):
        graph.replay()
        torch.cuda.empty_cache()
    torch.cuda.synchronize()


def cupy_graph(fixed: bool) -> None:
    import cupy

    x = cupy.zeros(1024)
    x += 1
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        x += 1
        graph = stream.end_capture()
        for _ in range(10):
            graph.launch()
        stream.synchronize()
    assert float(x[0]) == 11


if __name__ == "__main__":
    for case in (timed_events, training_step, cupy_graph, item_in_a_capture):
        case(sys.argv[1] == "fixed")
