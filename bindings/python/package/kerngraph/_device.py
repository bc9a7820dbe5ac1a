"""Devices, and what lives on them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from _kerngraph import native

from ._arrays import borrow
from ._calls import Function, Scope
from ._dtypes import dtype_of, natural
from ._errors import InputError, expect
from ._handle import DeviceHandle
from ._kernels import AnyKernel, Kernel, Module, Sides, describe_launch
from ._probe import Probe
from ._streams import Stream, on_stream
from ._views import Buffer, Memory, elements, host_array, shape_of


@dataclass(frozen=True)
class Residency:
    """How many clusters of one size run at once, and the multiprocessors that they leave idle."""

    cluster_blocks: int
    clusters: int
    idle_multiprocessors: int


def _words(given: Iterable[Any], what: str) -> list[str]:
    if isinstance(given, (str, os.PathLike)):
        raise TypeError(f"`{what}` must be a list: put the one value in brackets")
    return [os.fspath(word) for word in given]


class Device(DeviceHandle):
    """A GPU, or the reference device that stands in for one: from `cuda` or `reference`."""

    def __init__(self, ordinal: int | None, driver_cap: tuple[int, int] | None, seed: int) -> None:
        if driver_cap is not None:
            major, minor = (natural(part, "a part of `driver_cap`", 32) for part in driver_cap)
            driver_cap = major, minor
        super().__init__(native.Device(ordinal, driver_cap, natural(seed, "`seed`", 64)), ordinal)

    @classmethod
    def cuda(cls, ordinal: int = 0, *, driver_cap: tuple[int, int] | None = None) -> Device:
        """The GPU with this number, in the context that PyTorch and CuPy use.

        With `driver_cap`, such as `(11, 4)`, the driver is used as if it were no newer.
        """
        return cls(natural(ordinal, "the GPU's number"), driver_cap, 0)

    @classmethod
    def reference(cls, *, driver_cap: tuple[int, int] | None = None, seed: int = 0) -> Device:
        """A new device that runs graphs on the CPU, for tests where there is no GPU.

        Kernels run as their twins. Steps that no edge orders run in an order that `seed` picks.
        """
        return cls(None, driver_cap, seed)

    @property
    def name(self) -> str:
        """The GPU's product name, or "the reference executor"."""
        return self._native.facts()[0]

    @property
    def driver_version(self) -> tuple[int, int]:
        """The CUDA version of the driver, or its cap."""
        return self._native.facts()[1]

    @property
    def compute_capability(self) -> tuple[int, int]:
        """Major and minor."""
        return self._native.facts()[2]

    @property
    def multiprocessors(self) -> int:
        """How many it has."""
        return self._native.facts()[3]

    def __repr__(self) -> str:
        return f"<kerngraph.Device {self.name}>"

    def zeros(
        self,
        shape: int | Sequence[int],
        dtype: Any,
        *,
        pinned: bool = False,
        name: str | None = None,
    ) -> Buffer:
        """A new buffer in device or `pinned` host memory. `name` is for errors and plans."""
        sides, kind = shape_of(shape), dtype_of(dtype)
        buffer = self._native.allocate(natural(elements(sides) * kind.itemsize, "the size"), pinned)
        if name is not None:
            buffer.set_name(name)
        return Buffer(Memory(self, buffer), kind, sides)

    def upload(self, values: ArrayLike, dtype: Any = None, *, name: str | None = None) -> Buffer:
        """A new buffer in device memory, with a copy of these values."""
        kind = dtype_of(np.asarray(values).dtype if dtype is None else dtype)
        array = host_array(values, kind)
        buffer = self.zeros(array.shape, kind.name, name=name)
        buffer.upload(array)
        return buffer

    def view(self, array: Any, *, name: str | None = None) -> Buffer:
        """Another library's array as a buffer, with no copy. Steps do this for their arguments.

        The array must be contiguous, and on this device. It is kept alive, and must not be resized.
        """
        buffer = array if isinstance(array, Buffer) else borrow(self, array)
        if name is not None:
            buffer._memory.buffer.set_name(name)
        return buffer

    def stream(self) -> Stream:
        """A new stream."""
        return Stream(self, self._native.stream())

    def compile(
        self,
        source: str | os.PathLike[str],
        *,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        instantiate: Iterable[str] = (),
        architecture: str | None = None,
        options: Iterable[str] = (),
    ) -> Module:
        """Compiles CUDA C++ with NVRTC, and loads it. A `str` is the text, and a `Path` its file.

        `instantiate` lists kernel templates, such as "scale<float>". `options` go to NVRTC.
        """
        words = [f"-D{name}={value}" for name, value in (defines or {}).items()]
        words += [f"-I{folder}" for folder in _words(include_dirs, "include_dirs")]
        words += _words(options, "options")
        name = "source.cu"
        if not isinstance(source, str):
            file = Path(source)
            try:
                source, name = file.read_text(encoding="utf-8"), str(file)
            except UnicodeDecodeError as error:
                raise InputError(f"{file} is not UTF-8 text ({error}): save it as that") from None
            words.append(f"-I{file.parent}")
        instances = _words(instantiate, "instantiate")
        return Module(self, self._native.compile(source, name, words, instances, architecture))

    def load(self, code: str | bytes | os.PathLike[str]) -> Module:
        """Loads PTX, a cubin or a fatbin. A `Path` is its file. Only PTX gets the tuned loops."""
        if isinstance(code, os.PathLike):
            code = Path(code).read_bytes()
        return Module(self, self._native.load(code.encode() if isinstance(code, str) else code))

    def twin_kernel(self, twin: Function) -> Kernel:
        """A kernel of the reference device that is only a twin: see `Module.kernel`."""
        return Kernel(self._native.twin_kernel(getattr(twin, "__name__", "twin")), twin)

    def borrow_kernel(self, name: str, function: int, *, keep: object = None) -> Kernel:
        """A `CUfunction` as a kernel. `keep` is whatever keeps it loaded."""
        handle = natural(function, "the function", 64)
        return Kernel(self._native.borrow_kernel(name, handle, None), None, keep)

    def launch(
        self,
        kernel: AnyKernel,
        *args: Any,
        threads: int | None = None,
        grid: Sides | None = None,
        block: Sides | None = None,
        cluster: int | Sequence[int] | None = None,
        shared_bytes: int = 0,
        cooperative: bool = False,
        stream: Any = None,
    ) -> None:
        """Queues one kernel now, under the rules of `Graph.launch`. `stream` is as for a run.

        Letting go of an array waits for the kernel, so pass a `view` of it that you keep.
        """
        scope, uses = Scope(self), []  # type: ignore[var-annotated]
        launch = describe_launch(
            scope,
            kernel,
            args,
            uses,
            threads=threads,
            grid=grid,
            block=block,
            cluster=cluster,
            shared_bytes=shared_bytes,
            cooperative=cooperative,
        )
        if uses:
            raise InputError("a twin gets the arrays of a built argument only in a graph: use one")
        on_stream(self, stream, lambda handle: self._native.launch(launch, handle))

    def residency(self, kernel: Kernel, block: int, *, shared_bytes: int = 0) -> list[Residency]:
        """How clusters of each size fill the device, when a block has `block` threads."""
        sizes = natural(block, "`block`"), natural(shared_bytes, "`shared_bytes`")
        rows = self._native.residency(expect(kernel, Kernel, "the kernel")._native, *sizes)
        return [Residency(*row) for row in rows]

    def probe(self, spans: Iterable[str], capacity: int) -> Probe:
        """A probe with room for `capacity` samples. A kernel's span number indexes `spans`."""
        return Probe(self._native.probe(_words(spans, "spans"), natural(capacity, "`capacity`")))
