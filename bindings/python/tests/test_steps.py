"""Kernels, copies, parameters, slots and calls."""

import ctypes
import doctest
import struct

import numpy as np
import pytest

import kerngraph as kg


def test_the_package_s_example_runs():
    assert doctest.testmod(kg) == (0, 8)


def test_numbers_take_the_width_that_the_kernel_asks_for(device, kernels):
    out, g = device.zeros(4, "float64"), kg.Graph(device)
    g.launch(kernels.mixed, kg.write(out), 0.1, 0.1, 200, -(2**40))
    g.compile().run()
    assert out.numpy().tolist() == [np.float32(0.1), 0.1, 200, -(2**40)]
    with pytest.raises(kg.InputError, match="256 does not fit uint8"):
        g.launch(kernels.mixed, kg.write(out), 0.1, 0.1, 256, 0)


def test_a_range_a_grid_and_a_length_follow_one_parameter(device, kernels):
    x, g = device.zeros((4, 300), "int32"), kg.Graph(device)
    rows, amount = g.param("rows", "int32", 1, bounds=(0, 3)), g.param("amount", np.int32)
    part = x[1 : 1 + rows]
    g.launch(kernels.add, kg.update(part), amount, part.size, threads=part.size)
    shapes = []
    g.host(lambda part: shapes.append(part.shape), kg.read(part))
    run = g.compile()
    run.set(amount, 5)
    run.run()
    run.set(rows, 2)
    run.run()
    assert (x.numpy() == np.array([[0], [10], [5], [0]])).all()
    assert shapes == [(1, 300), (2, 300)]
    with pytest.raises(kg.InputError, match="rows"):
        run.set(rows, 4)


def test_a_built_argument_and_a_variable(device, kernels):
    x, bias = device.upload([40, 0], "int32"), kernels.module.variable("bias", "int32")
    bias.upload(2)
    g = kg.Graph(device)
    pair = kg.Built(16, lambda *at: struct.pack("QQ", *at), kg.read(x[:1]), kg.write(x[1:]))
    g.launch(kernels.biased, pair, uses=[kg.read(bias)])
    g.compile().run()
    assert x.numpy().tolist() == [40, 42]


@pytest.mark.parametrize("step", ["twin", "capture"])
def test_no_write_is_lost_through_arrays_that_overlap(reference, step):
    def work(low, high, whole, tail):
        low[0], high[1], tail[3] = whole[4], 2, 3
        low[2], high[0] = 0x100, 0x1

    x, g = np.array([0, 0, 0, 0, 9, 9], "int32"), kg.Graph(reference)
    args, tail = (kg.write(x[:3]), kg.write(x[2:]), kg.read(x)), kg.update(x[1:])
    if step == "twin":
        kernel = reference.twin_kernel(lambda launch, *arrays: work(*arrays, *launch.uses))
        g.launch(kernel, *args, uses=[tail])
    else:
        g.capture(work, *args, tail)
    g.compile().run()
    assert x.tolist() == [9, 0, 1, 2, 3, 9]


def test_a_twin_gets_its_launch_and_a_struct(reference):
    class Point(ctypes.Structure):
        _fields_ = [("x", ctypes.c_int), ("y", ctypes.c_int)]

    seen = []
    kernel = reference.twin_kernel(lambda at, p, n: seen.append((at.grid, at.block, p.y, n)))
    reference.launch(kernel, Point(1, 2), np.uint16(3), grid=(2, 3), block=32)
    assert seen == [((2, 3, 1), (32, 1, 1), 2, 3)]


def test_a_direct_launch(device, kernels):
    x = device.zeros(1000, "int32")
    device.launch(kernels.add, kg.update(x), 3, 1000, threads=1000)
    assert (x.numpy() == 3).all()


def test_a_launch_in_clusters(device, kernels):
    x = device.zeros(1000, "int32")

    def launch():
        device.launch(kernels.add, kg.update(x), 4, 1000, grid=8, block=128, cluster=2)

    if device.driver_version < (11, 8):
        with pytest.raises(kg.InputError, match="clusters need CUDA"):
            launch()
    else:
        launch()
        assert (x.numpy() == 4).all()
        sizes = [row.cluster_blocks for row in device.residency(kernels.add, 128) if row.clusters]
        assert sizes[:2] == [1, 2]


def test_calls_bind_slots_and_parameters(device):
    paint = kg.Graph(device, "paint")
    canvas, colour = paint.slot("canvas", 2, "int16"), paint.param("colour", "int16")
    paint.fill(canvas, colour)
    x, g = device.zeros((2, 2), "int16"), kg.Graph(device)
    g.call(paint, {canvas: x[0], colour: -7})
    g.call(paint, {canvas: x[-1]})
    run = g.compile()
    run.set(colour, 9)
    run.run()
    assert x.numpy().tolist() == [[-7, -7], [9, 9]]

    alone = paint.compile()
    alone.set(colour, 1)
    for row in x:
        alone.bind(canvas, row)
        alone.run()
    assert (x.numpy() == 1).all()
    with pytest.raises(kg.InputError, match="int16"):
        alone.bind(canvas, device.zeros(2, "float16"))


@pytest.mark.parametrize(
    "dtype, value", [("bool", True), ("float16", 1.5), ("complex64", 0), ("uint64", 2**64 - 1)]
)
def test_fills_and_copies_keep_the_type(device, dtype, value):
    x, g = device.upload(np.ones(3, dtype)), kg.Graph(device)
    scratch = g.temp("scratch", 2, dtype)
    g.fill(scratch, value)
    g.copy(x[1:], scratch)
    g.compile().run()
    assert x.numpy().dtype == dtype and x.numpy().tolist() == [1, value, value]


def test_parts_of_a_buffer_are_buffers(device):
    x = device.upload(np.arange(6, dtype="int32").reshape(3, 2))
    x[1].upload([8, 9])
    assert x[1:][0][-1].item() == 9 and x[2].address == x.address + 16
    assert x.reshape(-1, 3)[1].numpy().tolist() == [9, 4, 5]
    assert x[1].cast("uint8")[4].item() == 9
    assert device.zeros((0, 3), float).numpy().shape == (0, 3)


def test_source_files_as_they_are_saved(reference, tmp_path):
    folder = tmp_path / "my kernels"
    folder.mkdir()
    (folder / "scale.cuh").write_text("template <class T> __global__ void scale(T* x) { *x *= K; }")
    (folder / "main.cu").write_bytes(b'\xef\xbb\xbf\r\n#include "scale.cuh"\r\n')
    module = reference.compile(folder / "main.cu", defines={"K": 3}, instantiate=["scale<float>"])
    assert "scale<float>" in module.kernel("scale<float>").name
    (folder / "main.cu").write_text("", encoding="utf-16")
    with pytest.raises(kg.InputError, match="not UTF-8"):
        reference.compile(folder / "main.cu")


@pytest.mark.gpu
def test_a_probe_counts_cycles(gpu):
    source = """
        #include <kerngraph/probe.cuh>
        __global__ void load(const float* x, kerngraph::Probe probe) {
            const float* mine = x + threadIdx.x;
            kerngraph::Span span(probe, 0, mine);
            span.arrived(*mine);
        }"""
    probe, x = gpu.probe(["load"], 10), gpu.zeros(64, "float32")
    gpu.launch(gpu.compile(source).kernel("load"), kg.read(x), probe, block=64)
    samples = probe.take()
    assert sorted(samples.records["warp"]) == [0, 1] and "load" in str(samples)
    assert (samples.records["arrived"] > 0).all() and (
        samples.records["cluster_finished"] == -1
    ).all()


@pytest.mark.gpu
def test_an_exported_graph_can_be_imported(gpu):
    x, y = gpu.zeros(4, "int32"), gpu.zeros(4, "int32")
    inner = kg.Graph(gpu)
    inner.fill(x, 6)
    run = inner.compile()
    exported, g = run.export(), kg.Graph(gpu)
    g.import_graph(exported.handle, keep=exported, uses=[kg.write(x)])
    g.copy(y, x)
    g.compile().run()
    assert (y.numpy() == 6).all()
    with pytest.raises(kg.InputError, match="exported"):
        run.run()
