"""Most tests run twice: on the reference device, and on a GPU if there is one."""

import functools
import importlib
import re
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import kerngraph as kg

SOURCE = """
__device__ int bias;
struct Pair { const int* from; int* to; };
__global__ void add(int* x, int amount, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += amount;
}
__global__ void mixed(double* out, float a, double b, unsigned char c, long long d) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d;
}
__global__ void biased(Pair pair) { *pair.to = *pair.from + bias; }
"""


def add(launch, x, amount, n):
    x.reshape(-1)[:n] += amount


def mixed(launch, out, *values):
    out[:] = values


def biased(launch, pair):
    pair[1][0] = pair[0][0] + launch.uses[0][0]


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail, and do not skip, without a GPU")


@functools.cache
def why_no_gpu():
    try:
        kg.Device.cuda()
    except kg.UnavailableError as error:
        return str(error).splitlines()[0]


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("gpu") and not config.getoption("--gpu") and why_no_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session", params=["reference", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return kg.Device.reference() if request.param == "reference" else kg.Device.cuda()


@pytest.fixture(scope="session")
def gpu():
    return kg.Device.cuda()


@pytest.fixture
def reference():
    return kg.Device.reference()


@pytest.fixture(scope="session")
def kernels(device):
    module = device.compile(SOURCE)
    found = {
        twin.__name__: module.kernel(twin.__name__, twin=twin) for twin in (add, mixed, biased)
    }
    return SimpleNamespace(module=module, **found)


def framework(request, name):
    load = importlib.import_module if request.config.getoption("--gpu") else pytest.importorskip
    return load(name)


@pytest.fixture
def torch(request):
    return framework(request, "torch")


@pytest.fixture
def cp(request):
    return framework(request, "cupy")


@pytest.fixture
def script(device, tmp_path):
    """Runs a program of its own, which has `kg`, `device` and an `endless` graph."""

    def run(body):
        start = f"""
            import os, signal, sys, threading, time
            import kerngraph as kg
            device = kg.Device.{"reference" if device.is_reference else "cuda"}()
            x = device.zeros(1, "int32")
            endless = kg.Graph(device)
            with endless.while_(x == 0):
                endless.fill(x, 0)
        """
        path = tmp_path / "a program.py"
        path.write_text(textwrap.dedent(start) + textwrap.dedent(body))
        return subprocess.run(
            [sys.executable, "-Wignore", path], capture_output=True, text=True, timeout=60
        )

    return run


@pytest.fixture
def place(device):
    """PyTorch's name for the device."""
    return "cpu" if device.is_reference else "cuda"


@pytest.fixture
def kt(torch):
    return importlib.import_module("kerngraph.torch")


@pytest.fixture
def hf(request, torch):
    return framework(request, "transformers")


@pytest.fixture
def triton_kernels(request, torch):
    framework(request, "triton")
    return importlib.import_module("triton_kernels")


@pytest.fixture
def nb(request):
    # Some releases of numba-cuda need this name, which NumPy 2.5 has dropped.
    vars(np).setdefault("row_stack", np.vstack)
    return framework(request, "numba.cuda")


@pytest.fixture
def run_with_ptx(gpu, caplog):
    """Runs a graph once, and returns a check that its plan has the PTX of all its kernels.

    Before CUDA 12.4, the plan of captured kernels must say why it has not.
    A failure shows the plan, and why a search for PTX has failed.
    """
    caplog.set_level("DEBUG", "kerngraph")

    def run(g, is_captured=False):
        executable = g.compile(without=["retune"])
        plan = executable.plan()
        print(plan)
        executable.run()

        def check():
            if is_captured and gpu.driver_version < (12, 4):
                assert "has no PTX, since finding that needs CUDA 12.4" in plan
            else:
                assert re.search(r"fused<<<|inside a kernel|, guarded|with no guards", plan)
                assert "not unrolled" not in plan and "not guarded" not in plan

        return check

    return run
