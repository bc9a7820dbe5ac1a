"""Writes the PTX in this folder. It needs triton, numba-cuda, cupy and CUDA_HOME, but no GPU."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import cupy
import triton
import triton.language as tl
from numba import cuda, float32, int32
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def save(name, texts):
    """Joins modules into one, without comments, debug information and indentation."""
    header, lines = None, []
    for text in texts:
        text = re.split(r"\n\s*\.(?:file|section)\s", text)[0]
        kept = (
            re.sub(r"\s+", " ", line.split("//")[0]).strip()
            for line in text.splitlines()
        )
        kept = [
            it
            for it in kept
            if it and not it.startswith((".loc ", ".common", "$L__tmp", "$L__func"))
        ]
        header = kept[:3]
        lines += [
            it for it in kept[3:] if not (it.startswith(".extern") and it in lines)
        ]
    note = "// Compiled from the kernels in generate.py."
    (Path(__file__).parent / f"{name}.ptx").write_text(
        "\n".join([note, *header, *lines, ""])
    )


@triton.jit
def scale(out, x, n, m, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def tile(out, x, n, m, BLOCK: tl.constexpr):
    row = tl.program_id(1) * 8 + tl.arange(0, 8)[:, None]
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    mask = (row < n // m) & (column < m)
    tl.store(
        out + row * m + column, 2 * tl.load(x + row * m + column, mask=mask), mask=mask
    )


@triton.jit
def row_sum(out, x, n, m, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, m, BLOCK):
        i = start + tl.arange(0, BLOCK)
        total += tl.load(x + tl.program_id(0) * m + i, mask=i < m, other=0)
    tl.store(out + tl.program_id(0), tl.sum(total))


@triton.jit
def persistent(out, x, n, m, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


def with_triton(kernel, name, block, aligned=False):
    signature = {
        "out": "*fp32",
        "x": "*fp32",
        "n": "i32",
        "m": "i32",
        "BLOCK": "constexpr",
    }
    attrs = {(at,): [["tt.divisibility", 16]] for at in range(3) if aligned}
    source = ASTSource(kernel, signature, {"BLOCK": block}, attrs)
    ptx = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
    return ptx.replace(kernel.__name__, name)


def each(out, x, n, m):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = 2 * x[i]


def strided(out, x, n, m):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = 2 * x[i]


def previous(out, x, n, m):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = x[i - 1]


def plane(out, x, n, m):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] = 2 * x[i, j]


def rows(out, x, n, m):
    i = cuda.grid(1)
    if i < out.shape[0]:
        for j in range(out.shape[1]):
            out[i, j] = 2 * x[i, j]


def with_numba(kernel, array):
    ptx, _ = cuda.compile_ptx(kernel, (array, array, int32, int32), cc=(8, 0))
    return ptx.replace(re.search(r"\.entry (\w+)", ptx)[1], kernel.__name__)


def with_cupy(name, dimensions, contiguous, narrow):
    array = f"CArray<float, {dimensions}, {contiguous}, {narrow}>"
    source = f"""
        #include <cupy/carray.cuh>
        extern "C" __global__ void {name}({array} out, const {array} x, CIndexer<{dimensions}, {narrow}> index) {{
            #pragma unroll 1
            CUPY_FOR(i, index.size()) {{
                index.set(i);
                out[index.get()] = 2 * x[index.get()];
            }}
        }}"""
    include = Path(cupy.__file__).parent / "_core/include"
    with tempfile.NamedTemporaryFile("w", suffix=".cu") as file:
        file.write(source)
        file.flush()
        nvcc = Path(os.environ["CUDA_HOME"]) / "bin/nvcc"
        command = [
            nvcc,
            "-ptx",
            "-arch=sm_80",
            f"-I{include}",
            file.name,
            "-o",
            "/dev/stdout",
        ]
        return subprocess.check_output(command, text=True)


save(
    "triton",
    [
        with_triton(scale, "scale", 256),
        with_triton(scale, "vectors", 1024, aligned=True),
        with_triton(scale, "small", 32),
        with_triton(tile, "tile", 32),
        with_triton(row_sum, "row_sum", 128),
        with_triton(persistent, "persistent", 256),
    ],
)
save(
    "numba",
    [
        *(with_numba(kernel, float32[::1]) for kernel in (each, previous)),
        with_numba(strided, float32[:]),
        *(with_numba(kernel, float32[:, ::1]) for kernel in (plane, rows)),
    ],
)
save(
    "cupy",
    [
        with_cupy("flat", 1, "true", "true"),
        with_cupy("flat_wide", 1, "true", "false"),
        with_cupy("strided", 2, "false", "true"),
    ],
)
