"""Faults in PyTorch and CuPy that give no error, run and marked like the cases of cases.h."""

import sys
from collections.abc import Callable
from typing import Any


def graphed(step: Callable[[], Any]) -> tuple[Any, Any]:
    import torch

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    return graph, out


def input_rebound(fixed: bool) -> None:
    import torch

    x = torch.ones(256, device="cuda")  # related
    graph, _out = graphed(lambda: x * 2 + 1)
    for _ in range(100):
        graph.replay()
    batch = torch.zeros(256, device="cuda")
    x = x.copy_(batch) if fixed else batch  # related
    graph.replay()  # note[released-memory]
    torch.cuda.synchronize()


def source_of_a_copy_dropped(fixed: bool) -> None:
    import torch

    cache = {"table": torch.ones(256, device="cuda")}  # related
    graph, _out = graphed(lambda: cache["table"].clone())
    if not fixed:
        cache.clear()  # related
    graph.replay()  # error[released-memory]
    torch.cuda.synchronize()


def weights_replaced(fixed: bool) -> None:
    import torch

    layer = torch.nn.Linear(64, 64, bias=False, device="cuda")  # related
    layer.requires_grad_(False)
    x = torch.ones(8, 64, device="cuda")
    graph, _out = graphed(lambda: layer(x))
    layer.load_state_dict(
        {"weight": torch.ones(64, 64, device="cuda")}, assign=not fixed
    )
    graph.replay()  # note[released-memory]
    torch.cuda.synchronize()


def input_written_on_a_side_stream(fixed: bool) -> None:
    import torch

    x, batch = torch.ones(2, 256, device="cuda")
    graph, _out = graphed(lambda: x * 2)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        x.copy_(batch)  # related
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()  # note[launch-not-ordered]
    torch.cuda.synchronize()


def outputs_held(fixed: bool) -> None:
    import torch

    x, results = torch.ones(256, device="cuda"), []
    graph, out = graphed(lambda: x.add_(1) * 2)
    for _ in range(5):
        graph.replay()  # related
        results.append(out.clone() if fixed else out)
    for result in results:
        result.cpu()  # note[output-overwritten]
    graph.replay()


def output_in_a_shared_pool(fixed: bool) -> None:
    import torch

    x = torch.ones(256, device="cuda")
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        x.add_(x * 2)
    with torch.cuda.graph(second, pool=None if fixed else first.pool()):
        kept = x * 3  # related
    second.replay()
    first.replay()  # related
    kept.cpu()  # note[output-overwritten]


def array_rebound(fixed: bool) -> None:
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.ones(256), cupy.zeros(256)  # related
        cupy.add(x, x, out=out)
        stream.begin_capture()
        cupy.add(x, x, out=out)
        graph = stream.end_capture()
        if not fixed:
            x = cupy.zeros(256)  # related
        graph.launch()  # note[released-memory]
        stream.synchronize()


def temporary_given_to_another_array(fixed: bool) -> None:
    import cupy

    shared = cupy.cuda.MemoryPool()
    own = cupy.cuda.MemoryPool() if fixed else shared
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.ones(256), cupy.zeros(256)
        with cupy.cuda.using_allocator(own.malloc):
            cupy.add(x * x, x, out=out)
            stream.begin_capture()
            cupy.add(x * x, x, out=out)  # related
            graph = stream.end_capture()
        graph.launch()
        with cupy.cuda.using_allocator(shared.malloc):
            _kept = cupy.ones(256)  # related
        graph.launch()  # note[released-memory]
        stream.synchronize()


def workspace_for_each_stream(fixed: bool) -> None:
    import torch

    x, one = torch.ones(64, 64, device="cuda"), torch.cuda.Stream()
    for _ in range(30):
        stream, graph = one if fixed else torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            torch.mm(x, x)  # note[memory-grows]
        with torch.cuda.graph(graph, stream=stream):
            torch.mm(x, x)
        graph.replay()
        torch.cuda.synchronize()
        del graph


def kernel_of_an_extension_on_stream_0(fixed: bool) -> None:
    import cupy
    import torch

    kernel = cupy.RawKernel(
        'extern "C" __global__ void twice(float* x) { *x *= 2; }', "twice"
    )
    x = torch.ones(1, device="cuda")

    def step() -> None:
        x.add_(1)
        with cupy.cuda.ExternalStream(
            torch.cuda.current_stream().cuda_stream if fixed else 0
        ):
            kernel((1,), (1,), (cupy.uint64(x.data_ptr()),))  # note[work-left-out]

    graphed(step)


def input_converted_on_a_side_stream(fixed: bool) -> None:
    import torch

    x, batch = torch.ones(256, device="cuda"), torch.ones(256, device="cuda").half()
    graph, _out = graphed(lambda: x * 2)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        x.copy_(batch)  # related
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()  # note[launch-not-ordered]
    torch.cuda.synchronize()


def array_computed_on_another_stream(fixed: bool) -> None:
    import cupy

    x, y, batch = cupy.ones((3, 256), cupy.float32)
    cupy.multiply(x, x, out=y)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.multiply(x, x, out=y)
        graph = stream.end_capture()
    with stream if fixed else (_other := cupy.cuda.Stream(non_blocking=True)):
        cupy.multiply(batch, batch, out=x)  # related
    graph.launch(stream)  # note[launch-not-ordered]
    cupy.cuda.Device().synchronize()


if __name__ == "__main__":
    for case in (
        workspace_for_each_stream,
        kernel_of_an_extension_on_stream_0,
        input_rebound,
        source_of_a_copy_dropped,
        weights_replaced,
        input_written_on_a_side_stream,
        outputs_held,
        output_in_a_shared_pool,
        array_rebound,
        temporary_given_to_another_array,
        input_converted_on_a_side_stream,
        array_computed_on_another_stream,
    ):
        case(sys.argv[1] == "fixed")
