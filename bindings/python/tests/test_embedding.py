"""Decisions and warnings as data, and executables inside the user's own graph."""

import gc
import inspect

import pytest

import kerngraph as kg


def test_a_region_on_the_host_has_a_reason_and_can_be_forbidden(device):
    g, x = kg.Graph(device), device.zeros(1, "int32")
    line = inspect.currentframe().f_lineno + 1
    with g.while_(x < 3):
        g.host(lambda x: x.fill(3), kg.update(x), label="finish")
    executable = g.compile()
    (it,) = executable.decisions()
    assert (it.form, it.reason, it.cause) == ("host-driven", "host-step", "finish")
    assert (it.file, it.line) == (__file__, line) and it.message in executable.plan()
    assert executable.warnings() == []
    with pytest.raises(kg.GraphError, match="`finish` is a host step") as caught:
        g.compile(forbid_host_regions=True)
    assert [mistake.code for mistake in caught.value.mistakes] == ["host-driven"]


def test_a_warning_has_a_code_and_is_issued_once(device, kernels):
    g, x = kg.Graph(device), device.zeros(1, "int32")
    add = kernels.module.kernel("add", twin=lambda *_: None)
    g.launch(add, kg.read(x), 1, 1, threads=1)
    with pytest.warns(kg.GraphWarning) as caught:
        executable = g.compile()
    assert [it.code for it in executable.warnings()] == ["undeclared-write"]
    assert [*caught[0].message.mistakes] == executable.warnings()
    executable.launch().wait()


def test_the_reference_device_has_no_native_graph(reference):
    with pytest.raises(kg.InputError, match="use a GPU"):
        kg.Graph(reference).compile().add_to_graph(1)


@pytest.mark.gpu
def test_a_value_that_would_stand_still_is_named(gpu, cp):
    g, x, offsets = kg.Graph(gpu), cp.zeros(4, "int32"), iter(range(100))
    g.capture(lambda x: cp.add(x, next(offsets), out=x), kg.update(x))
    if gpu.driver_version < (12, 4):
        assert g.compile(check_captures=True).warnings() == []
        return
    with pytest.warns(kg.GraphWarning, match="argument 2 of node 1"):
        executable = g.compile(check_captures=True)
    assert [it.code for it in executable.warnings()] == ["frozen-value"]


@pytest.mark.gpu
@pytest.mark.parametrize("has_run", [False, True])
def test_a_loop_joins_pytorchs_graph_and_outlives_its_executable(gpu, torch, cp, has_run):
    x, done = torch.ones(1, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda")

    def double(factor):
        def step():
            x.mul_(factor)
            done.copy_(x >= 100)

        return step

    g = kg.Graph(gpu)
    with g.while_(gpu.view(done) == 0):
        g.capture(double(torch.full((1,), 2.0, device="cuda")), framework="torch")
    executable, graph = g.compile(), torch.cuda.CUDAGraph()
    if has_run:
        executable.run()
    if gpu.driver_version < (12, 4):
        with pytest.raises(kg.InputError, match="needs the host"), torch.cuda.graph(graph):
            done.zero_()
            executable.launch()
        return
    with torch.cuda.graph(graph):
        done.zero_()
        run = executable.launch()
        x.add_(0.5)
    with pytest.raises(kg.InputError, match="was captured"):
        run.wait()
    executable.close()
    del g, executable, run
    gc.collect()
    litter = [torch.zeros(1, device="cuda") for _ in range(100)]
    for start, expected in [(1, 128.5), (30, 120.5)]:
        x.fill_(start)
        graph.replay()
        assert x.item() == expected
    assert not any(it.item() for it in litter)


@pytest.mark.gpu
def test_a_launch_inside_a_recorded_function_is_refused(gpu):
    inner, outer, x = kg.Graph(gpu), kg.Graph(gpu), gpu.zeros(1, "int32")
    inner.fill(x, 1)
    executable = inner.compile()

    def step(stream, x):
        executable.launch(stream=stream)

    outer.capture(step, kg.write(x), framework="raw", warm_up=False)
    with pytest.raises(kg.InputError, match="Graph.call"):
        outer.compile()
