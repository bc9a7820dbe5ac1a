"""CuPy's kernels get guards and fusion, and keep their bits."""

import numpy as np
import pytest

import kerngraph as kg

pytestmark = pytest.mark.gpu

TRIPS, N = 50, 1024
SOURCE = """
extern "C" __global__ void relax(float* x, float scale, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = x[i] * scale + TERM;
}
"""
TEMPLATE = """
__constant__ float term;
template <int K> __global__ void shift(float* x) { x[threadIdx.x] = x[threadIdx.x] / K + term; }
"""


def start(cp):
    return cp.linspace(0.1, 3, N, dtype="float32"), cp.full(1, TRIPS, "int32")


def check_captured(gpu, cp, run_with_ptx, work, first=None):
    def step(x, left):
        work(x)
        left -= 1

    (expected, _), (x, left), g = start(cp), start(cp), kg.Graph(gpu)
    if first is not None:
        expected[:] = x[:] = first
    for _ in range(TRIPS):
        step(expected, left.copy())
    with g.while_(gpu.view(left) > 0):
        g.capture(step, kg.update(x), kg.update(left))
    check_plan = run_with_ptx(g, is_captured=True)
    np.testing.assert_array_equal(x.get().view("uint32"), expected.get().view("uint32"))
    check_plan()
    return x.get()


def test_captured_ufuncs(gpu, cp, run_with_ptx):
    compile_module = cp.cuda.compiler._compile_module_with_cache
    check_captured(gpu, cp, run_with_ptx, lambda x: cp.add(x * 0.99, cp.sin(x), out=x))
    assert cp.cuda.compiler._compile_module_with_cache is compile_module


def test_a_captured_elementwise_kernel(gpu, cp, run_with_ptx):
    kernel = cp.ElementwiseKernel("T a", "T b", "b = a * 0.99f + sinf(a)", "relax")
    check_captured(gpu, cp, run_with_ptx, lambda x: kernel(x, x))


def test_a_captured_reduction(gpu, cp, run_with_ptx):
    norm = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "norm2")
    check_captured(gpu, cp, run_with_ptx, lambda x: cp.divide(x + 1, norm(x), out=x))


def test_two_captured_raw_kernels_of_one_name(gpu, cp, run_with_ptx):
    kernels = [cp.RawKernel(SOURCE, "relax", (f"-DTERM={it}",)) for it in ("1", "sinf(i)")]

    def work(x):
        for kernel in kernels:
            kernel((4,), (256,), (x, np.float32(0.99), np.int32(N)))

    check_captured(gpu, cp, run_with_ptx, work)


def test_a_captured_raw_module_keeps_its_constants(gpu, cp, run_with_ptx):
    module = cp.RawModule(code=TEMPLATE, name_expressions=["shift<3>"])
    kernel = module.get_function("shift<3>")
    cp.ndarray((1,), "float32", module.get_global("term"))[...] = cp.full(1, 2, "float32")
    result = check_captured(gpu, cp, run_with_ptx, lambda x: kernel((1,), (N,), (x,)))
    np.testing.assert_allclose(result, 3, rtol=1e-5)


def test_cupy_still_flushes_to_zero(gpu, cp, run_with_ptx):
    # Fifty halvings end among the subnormal numbers, about 2^-140.
    result = check_captured(gpu, cp, run_with_ptx, lambda x: cp.multiply(x, 0.5, out=x), 2.0**-90)
    assert not result.any()


def test_launched_raw_kernels(gpu, cp, run_with_ptx):
    relax = cp.RawKernel(SOURCE, "relax", ("-DTERM=sinf(i)",))
    count_down = cp.RawKernel('extern "C" __global__ void down(int* left) { --*left; }', "down")
    (expected, _), (x, left), g = start(cp), start(cp), kg.Graph(gpu)
    for _ in range(TRIPS):
        relax((4,), (256,), (expected, np.float32(0.99), np.int32(N)))
    with g.while_(gpu.view(left) > 0):
        g.launch(relax, kg.update(x), 0.99, N, threads=N)
        g.launch(count_down, kg.update(left))
    check_plan = run_with_ptx(g)
    np.testing.assert_array_equal(x.get(), expected.get())
    check_plan()
