"""One call for a graph that PyTorch has captured."""

import pytest

import kerngraph as kg


def captured(torch, step, keep_graph=True):
    step()
    graph = torch.cuda.CUDAGraph(keep_graph=keep_graph)
    with torch.cuda.graph(graph):
        step()
    return graph


def test_what_is_no_graph_is_refused(reference):
    with pytest.raises((kg.InputError, TypeError), match="handle"):
        kg.optimize("a graph", reference)


@pytest.mark.gpu
def test_an_optimized_graph_gives_the_bits_of_replay(gpu, torch, triton_kernels):
    x = torch.linspace(0.1, 3, 1000, device="cuda")

    def step():
        for _ in range(3):
            triton_kernels.relax[(4,)](x, 0.99, 1000, 1)
        x.mul_(1.01)

    graph, start = captured(torch, step), x.clone()
    optimized = kg.optimize(graph, without=["retune"])
    for _ in range(3):
        optimized.run()
    found = x.clone()
    x.copy_(start)
    for _ in range(3):
        graph.replay()
    assert torch.equal(found, x) and not torch.equal(x, start)
    assert "fused<<<" in optimized.plan() or gpu.driver_version < (12, 4), optimized.plan()


@pytest.mark.gpu
def test_random_numbers_are_warned_of(gpu, torch):
    x = torch.ones(1000, device="cuda")
    graph = captured(torch, lambda: x.copy_(torch.nn.functional.dropout(x)))
    with pytest.warns(kg.GraphWarning, match="random numbers"):
        kg.optimize(graph)


@pytest.mark.gpu
def test_a_graph_that_was_not_kept_is_refused(gpu, torch):
    x = torch.ones(4, device="cuda")
    with pytest.raises(kg.InputError, match="keep_graph=True"):
        kg.optimize(captured(torch, lambda: x.add_(1), keep_graph=False))
