"""Triton kernels for the tests. Triton reads their source from this file."""

import triton
import triton.language as tl


@triton.jit
def relax(x, scale, n, step, BLOCK: tl.constexpr = 256):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    old = tl.load(x + at * step, at < n)
    tl.store(x + at * step, old * scale + tl.sin(old), at < n)


@triton.jit
def count_down(left):
    tl.store(left, tl.load(left) - 1)


@triton.jit
def advance(x, out, left, left_out, more, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * 1.01 + 0.5)
    rest = tl.load(left) - 1
    tl.store(left_out, rest)
    tl.store(more, rest > 0)


@triton.jit
def change(x, ADDS: tl.constexpr):
    at = tl.arange(0, 128)
    if ADDS:
        tl.store(x + at, tl.load(x + at) + 1)
    else:
        tl.store(x + at, tl.load(x + at) * 1.01)
