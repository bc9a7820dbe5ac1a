"""What the search for other compilers' PTX does with no GPU, and the warnings of `compile`."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import kerngraph as kg
from kerngraph._compilers import find_ptx, handles, numba, triton
from kerngraph._compilers.launch import scalar
from kerngraph._compilers.rounding import may_contract


@pytest.fixture
def compiled(monkeypatch):
    """Makes objects with the fields of Triton's compiled kernels."""

    class CompiledKernel:
        def __init__(self, function, ptx, **options):
            self.function, self.name, self.asm = function, "kernel", {"ptx": ptx}
            self.metadata = SimpleNamespace(_asdict=lambda: {"enable_fp_fusion": True, **options})

    module = SimpleNamespace(CompiledKernel=CompiledKernel)
    monkeypatch.setitem(sys.modules, "triton.compiler.compiler", module)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(triton, "_LOADED", handles.Instances(triton._COMPILED))
    return CompiledKernel


def test_a_kernel_is_found_by_its_handle(compiled):
    kernels = [compiled(1, "one"), compiled(2, "two")]
    assert [find_ptx(it, "kernel") for it in (1, 2, 3)] == ["one", "two", None]
    assert find_ptx(1, "another") is None
    kernels[0] = compiled(1, "has the handle of a dropped kernel")
    assert find_ptx(1, "kernel") == kernels[0].asm["ptx"]


def test_assembler_options_that_the_text_lacks_mean_no_ptx(compiled):
    kernels = [
        compiled(1, "mul.rn.f32", enable_fp_fusion=False),
        compiled(2, "mul.f32", enable_fp_fusion=False),
        compiled(3, "mul.rn.f32", ptx_options="-O0"),
    ]
    assert [find_ptx(it.function, it.name) for it in kernels] == ["mul.rn.f32", None, None]


def test_an_unexpected_structure_means_no_ptx(compiled, caplog):
    caplog.set_level("DEBUG", "kerngraph")
    kernel = compiled(1, "one")
    del kernel.asm
    assert find_ptx(1, "kernel") is None
    assert "AttributeError" in caplog.text


def test_only_operations_with_no_rounding_mode_may_be_contracted():
    assert all(map(may_contract, ["add.f32", "mul.ftz.f32", "sub.f64", "mul.bf16x2"]))
    assert not may_contract("add.rn.ftz.f32; add.s32; mul.wide.u32; fma.rn.f32")


def test_a_scalar_must_fit_its_parameter(reference):
    assert repr(scalar(np.int8(2), "float32", "it")) == "2.0"
    wide = kg.Graph(reference).param("wide", "float64")
    for value, dtype in [(0.5, "int32"), (wide, "int64"), (1.0, "float16")]:
        with pytest.raises(kg.InputError, match=f"has the type {dtype}"):
            scalar(value, dtype, "it")


def test_a_numba_array_is_passed_as_its_descriptor(reference):
    x = reference.zeros((2, 3, 5), "float32")
    access = kg.read(x)
    assert numba._descriptor(access, x) == [0, 0, 30, 4, access, 2, 3, 5, 60, 20, 4]


def test_compile_warns_of_a_read_that_the_kernel_writes(device, kernels):
    x, g = device.zeros(4, "int32"), kg.Graph(device)
    g.launch(kernels.add, kg.read(x), 1, 4, threads=4)
    line = sys._getframe().f_lineno - 1
    with pytest.warns(kg.GraphWarning, match="read") as caught:
        g.compile()
    assert [(it.filename, it.lineno) for it in caught] == [(__file__, line)]
    assert caught[0].message.mistakes[0].line == line
