"""Modules and kernels, and what a launch of one is given."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from _kerngraph import native

from ._calls import Call, Function, Scope, Use
from ._compilers import find_ptx, foreign_launch
from ._device_size import DeviceSize
from ._dtypes import DTYPES, DType, dtype_of, natural
from ._errors import InputError, expect
from ._handle import DeviceHandle
from ._probe import Probe
from ._sizes import Param, Size, count, operand
from ._state import is_array
from ._views import Access, Buffer, Memory, View, read, write

Sides = int | Size | Sequence[int | Size]

_LINEAR_BLOCK = 256


class Kernel:
    """A kernel, from `Module.kernel`. It keeps its module loaded."""

    def __init__(self, kernel: native.Kernel, twin: Function | None, keep: object = None) -> None:
        self._native, self._twin, self._keep = kernel, twin, keep

    @property
    def name(self) -> str:
        """Its demangled name."""
        return self._native.name()

    def __repr__(self) -> str:
        return f"<kerngraph.Kernel {self.name}>"


# Also a kernel of Triton, CuPy or numba, whose classes cannot be named without importing them.
AnyKernel = Any


class Module:
    """Kernels and their variables, from `Device.compile` or `Device.load`."""

    def __init__(self, device: DeviceHandle, module: native.Module) -> None:
        self._device, self._native = device, module

    def kernel(
        self, name: str, *, twin: Function | None = None, unmodified: bool = False
    ) -> Kernel:
        """The kernel with this name, as in the source.

        `twin` does the work of a whole launch on the reference device: it gets a `Launch` and then
        the kernel's arguments, with NumPy arrays for pointers. An `unmodified` kernel is always
        launched as it was compiled, with no guard of kerngraph's in it.
        """
        kernel = self._native.kernel(name)
        return Kernel(kernel.unmodified() if unmodified else kernel, twin)

    def variable(self, name: str, dtype: Any) -> Buffer:
        """A `__device__` or `__constant__` variable. A step that touches it has it in `uses=`."""
        buffer = self._native.variable(name)
        whole = Buffer(Memory(self._device, buffer), DTYPES["uint8"], (buffer.extent()[1],))
        return whole.cast(dtype)


@dataclass(frozen=True)
class Launch:
    """What a twin is told of its launch. `uses` has the arrays of the step's `uses=`."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    uses: tuple[NDArray[Any], ...]


class Built:
    """An argument of `nbytes` bytes that holds addresses, such as a struct of pointers.

    `build` gets the address of each of `uses`, and returns the bytes. It is called again wherever
    those can differ, so it should do nothing else. A twin gets a tuple of the arrays.
    """

    def __init__(self, nbytes: int, build: Callable[..., Any], *uses: Access) -> None:
        self._nbytes, self._build, self._uses = natural(nbytes, "`nbytes`"), build, uses

    def __call__(self, places: list[tuple[int, int]]) -> bytes:
        built = bytes(memoryview(self._build(*(address for address, _ in places))))
        if len(built) != self._nbytes:
            raise InputError(f"the argument was built with {len(built)} bytes, not {self._nbytes}")
        return built


@dataclass
class NativeLaunch:
    kernel: native.Kernel
    args: list[native.Arg]
    grid: tuple[Any, ...]
    block: tuple[Any, ...]
    shared_bytes: int | native.Size
    cluster: tuple[Any, ...] | None
    cooperative: bool
    twin: tuple[list[int], list[tuple[int, str]], list[int], Function] | None = None
    device_grid: native.DeviceSize | None = None


class _Twin(Call):
    """Its items are the pointers, the step's `uses`, and those of its built arguments."""

    def __init__(self, function: Function, args: list[Any], uses: list[Use]) -> None:
        self.args, self.declared = args, len(uses)
        self.built = [use for arg in args if isinstance(arg, list) for use in arg]
        self.pointers = [at for at, arg in enumerate(args) if isinstance(arg, Use)]
        self.scalars = [(at, arg.code) for at, arg in enumerate(args) if isinstance(arg, DType)]
        super().__init__(function, [args[at] for at in self.pointers] + uses + self.built)

    def __call__(self, memory: list[Any], values: list[Any], *more: Any) -> Any:
        return super().__call__(memory, [], iter(values), *more)

    def invoke(self, args: list[Any], *more: Any) -> Any:
        (values, grid, block), arrays = more, dict(zip(self.uses, args, strict=True))

        def given(arg: Any) -> Any:
            if isinstance(arg, list):
                return tuple(arrays[use] for use in arg)
            if isinstance(arg, DType):
                return arg.numpy.type(next(values))
            return arrays[arg] if isinstance(arg, Use) else arg

        uses = tuple(args[len(self.pointers) :][: self.declared])
        self.function(Launch(tuple(grid), tuple(block), uses), *map(given, self.args))


def _scalar_type(value: Any, width: int | None) -> DType:
    """A NumPy scalar or a parameter has a type. Others take the width that the kernel asks for."""
    if isinstance(value, Param):
        return value._dtype
    if isinstance(value, np.generic):
        return dtype_of(value.dtype)
    if isinstance(value, float):
        return DTYPES["float32" if width == 4 else "float64"]
    bits = 8 * (width if width in (1, 2, 4) else 8)
    unsigned = isinstance(value, int) and value >= 1 << (bits - 1)
    return DTYPES[f"uint{bits}" if unsigned else f"int{bits}"]


def _argument(scope: Scope, value: Any, kernel: native.Kernel, at: int) -> tuple[native.Arg, Any]:
    """The argument, and what stands for it in a twin's."""
    if isinstance(value, (int, float, Size, np.integer, np.float32)):
        dtype = _scalar_type(value, kernel.argument_bytes(at))
        return native.Arg.scalar(dtype.code, operand(value, dtype)), dtype
    if isinstance(value, (bytes, np.generic, ctypes.Structure, ctypes.Array)):
        raw = value.tobytes() if isinstance(value, np.generic) else bytes(value)
        return native.Arg.raw(raw), value
    if isinstance(value, Probe):
        return native.Arg.probe(value._native), value
    if isinstance(value, Built):
        uses = [scope.use(access) for access in value._uses]
        return native.Arg.built(
            value._nbytes, [use.pair for use in uses], scope.weakly(value)
        ), uses
    if isinstance(value, View) or is_array(value):
        value = write(value) if kernel.may_write(at) else read(value)
    use = scope.use(value)
    return native.Arg.pointer(use.pair), use


def _sides(given: Sides, what: str) -> tuple[Any, ...]:
    sides = tuple(given) if isinstance(given, Sequence) else (given,)
    if not 1 <= len(sides) <= 3:
        raise InputError(f"`{what}` has {len(sides)} sides, and must have 1 to 3")
    return tuple(count(side, f"a side of `{what}`") for side in (*sides, 1, 1)[:3])


def describe_launch(
    scope: Scope,
    kernel: AnyKernel,
    args: Sequence[Any],
    uses: list[Use],
    *,
    threads: int | Size | DeviceSize | None,
    grid: Sides | DeviceSize | None,
    block: Sides | None,
    cluster: int | Sequence[int] | None,
    shared_bytes: int | Size,
    cooperative: bool,
) -> NativeLaunch:
    """For the reference device, this adds to `uses` what a twin must be able to find."""
    if not isinstance(kernel, Kernel) and (
        foreign := foreign_launch(scope, kernel, args, threads, block)
    ):
        ptx = find_ptx(foreign.function, foreign.name)
        borrowed = scope.device._native.borrow_kernel(foreign.name, foreign.function, ptx)
        kernel, args, block = Kernel(borrowed, None, foreign.owner), foreign.args, foreign.block
        shared_bytes = foreign.shared_bytes or shared_bytes
        cooperative = cooperative or foreign.cooperative
    scope.keep(expect(kernel, Kernel, "the kernel"))
    if threads is not None:
        if grid is not None or isinstance(block, Sequence):
            raise InputError("`threads` sets the grid, in one dimension: give it or `grid`")
        block = _LINEAR_BLOCK if block is None else block
        if isinstance(threads, DeviceSize):
            grid = threads.div_ceil(block)
        else:
            terms = count(threads, "`threads`"), count(block, "`block`")
            grid = Size(native.Size.apply("div_ceil", *terms))
    both = [_argument(scope, arg, kernel._native, at) for at, arg in enumerate(args)]
    blocks = None if cluster is None else _sides(cluster, "cluster")
    launch = NativeLaunch(
        kernel._native,
        [arg for arg, _ in both],
        _sides(1 if grid is None or isinstance(grid, DeviceSize) else grid, "grid"),
        _sides(1 if block is None else block, "block"),
        count(shared_bytes, "`shared_bytes`"),
        blocks and tuple(natural(side, "a side of `cluster`", 32) for side in blocks),
        bool(cooperative),
    )
    if isinstance(grid, DeviceSize):
        launch.device_grid = grid._resolve(scope)
    if kernel._twin and scope.device.is_reference:
        twin = _Twin(kernel._twin, [shown for _, shown in both], uses)
        uses += twin.built
        sizes = [use.view._dtype.itemsize for use in twin.uses]
        launch.twin = twin.pointers, twin.scalars, sizes, scope.weakly(twin)
    return launch
