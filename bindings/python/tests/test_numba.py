"""numba's kernels get guards and fusion, and keep their bits."""

import math

import numpy as np
import pytest

import kerngraph as kg

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:.*Grid size")]

TRIPS = 50


@pytest.fixture(params=[{}, {"lto": False}], ids=["default", "without-lto"])
def case(request, nb):
    @nb.jit(**request.param)
    def relax(x, scale, term):
        row, column = nb.blockIdx.x, nb.threadIdx.x
        if row < x.shape[0] and column < x.shape[1]:
            x[row, column] = x[row, column] * scale + math.sin(x[row, column]) + term

    @nb.jit("void(int32[::1])", **request.param)
    def count_down(left):
        left[0] -= 1

    first = np.linspace(0.1, 3, 300, dtype="float32").reshape(3, 100)
    expected, x = nb.to_device(first), nb.to_device(first)
    for _ in range(TRIPS):
        relax[4, 128](expected, np.float32(0.99), 2)
    left = nb.to_device(np.full(1, TRIPS, "int32"))
    return relax, count_down, x, left, expected.copy_to_host()


def test_captured_numba_kernels(gpu, nb, case, run_with_ptx):
    relax, count_down, x, left, expected = case

    def step(handle, *pointers):
        stream = nb.external_stream(handle)
        relax[4, 128, stream](x, np.float32(0.99), 2)
        count_down[1, 1, stream](left)

    g = kg.Graph(gpu)
    with g.while_(gpu.view(left) > 0):
        g.capture(step, kg.update(x), kg.update(left), framework="raw")
    check_plan = run_with_ptx(g, is_captured=True)
    np.testing.assert_array_equal(x.copy_to_host(), expected)
    check_plan()


def test_launched_numba_kernels(gpu, case, run_with_ptx):
    relax, count_down, x, left, expected = case
    g = kg.Graph(gpu)
    with g.while_(gpu.view(left) > 0):
        g.launch(relax, kg.update(x), np.float32(0.99), 2, grid=4, block=128)
        g.launch(count_down, kg.update(left))
    with pytest.raises(kg.InputError, match="argument 1 of `count_down` has the type"):
        g.launch(count_down, kg.update(x))
    check_plan = run_with_ptx(g)
    np.testing.assert_array_equal(x.copy_to_host(), expected)
    check_plan()
