"""Captured steps: calls a function with the frameworks on our stream, and gives it their arrays."""

from __future__ import annotations

import contextlib
import importlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from _kerngraph import native

from . import _audit
from ._calls import Call, Function, Use
from ._errors import InputError
from ._frameworks import CuPy, Torch
from ._handle import DeviceHandle
from ._pointer import Pointer
from ._streams import active_cupy, active_torch

# Recording changes state that is the whole process's.
_RECORDING = threading.RLock()


@dataclass
class Library:
    lane: native.Token | None
    pageable: str
    stream: tuple[native.Device, int] | None = None
    warm_up: bool = False
    eager: bool = False
    allow_empty: bool = False
    allow_default_stream: bool = False


class Capture(Call):
    """The step's `uses` come after its arguments, and the function is not given them."""

    def __init__(
        self,
        device: DeviceHandle,
        function: Function,
        args: list[Any],
        uses: list[Use],
        framework: str | None,
        library: Library,
    ) -> None:
        super().__init__(function, args + uses)
        self.device, self.arity, self.eager = device, len(args), library.eager
        self.framework = framework or self._infer()
        allowed = ("numpy" if device.is_reference else "cupy", "torch", "raw")
        if self.framework not in allowed:
            raise InputError(
                f"`framework` is {self.framework!r}, and on this device is one of {allowed}"
            )
        if library.warm_up and not any(use.writes for use in self.uses):
            raise InputError(
                f"`{self.name}` declares no write, so its warm-up cannot be undone: pass what it "
                "changes as `kg.write(x)` or `kg.update(x)`, or pass `warm_up=False`"
            )
        if self.framework in ("torch", "cupy"):
            importlib.import_module(self.framework)
        self.torch, self.cupy = Torch(device._ordinal), CuPy(device._ordinal)
        # The memory that the function reached at its first recording and at its latest, which the
        # kernels may read. Holding all between would keep every input that its `self` has seen.
        self.held: list[list[object]] = []

    def _infer(self) -> str:
        named = {use.view._memory.framework for use in self.uses if use.view._memory} - {
            None,
            "numpy",
        }
        if not named and self.device.is_reference:
            return "numpy"
        if len(named) != 1:
            raise InputError(
                f"the arguments do not say what kind of array `{self.name}` takes: pass "
                '`framework="torch"`, "cupy" or "raw"'
            )
        return str(named.pop())

    def __call__(self, memory: list[Any], values: list[Any], *more: Any) -> None:
        stream, capturing = more
        pointers = [Pointer(use.view, *place) for use, place in zip(self.uses, memory, strict=True)]
        if self.device.is_reference and self.framework != "raw":
            return self._on_cpu(pointers, values)
        with contextlib.ExitStack() as stack:
            frameworks = [] if self.device.is_reference else self._frameworks()
            for framework in frameworks:
                stack.enter_context(framework.on_stream(stream))
            arrays: list[Any] = pointers
            if self.framework != "raw":
                arrays = list(map(getattr(self, self.framework).array, pointers))
            if not self.eager and not self.device.is_reference:
                stack.enter_context(self._recording(capturing, pointers, arrays))
            self.invoke(self.arrange(arrays, values), stream)

    def invoke(self, args: list[Any], *more: Any) -> None:
        first = more if self.framework == "raw" else ()
        with self.torch.modes():
            self.function(*first, *args[: self.arity])

    def _frameworks(self) -> list[Torch | CuPy]:
        torch = [self.torch] if active_torch() or self.framework == "torch" else []
        return [*torch, *([self.cupy] if active_cupy() else [])]

    @contextlib.contextmanager
    def _recording(
        self, capturing: bool, pointers: list[Pointer], arrays: list[Any]
    ) -> Iterator[None]:
        """Surrounds a warm-up or a capture."""
        frameworks = self._frameworks()
        with _RECORDING, contextlib.ExitStack() as stack:
            reached = _audit.reachable(self.function)
            if capturing:
                self.held[1:] = [_audit.device_memory(reached)]
                stack.enter_context(_audit.no_host_randomness(reached))
                for framework in frameworks:
                    stack.enter_context(framework.private_pool())
            elif self.torch in frameworks:
                if self.framework == "torch":
                    self.torch.pin_workspaces()
                written = [at for at, use in zip(pointers, self.uses, strict=True) if use.writes]
                ranges = [range(at.address, at.address + at.nbytes) for at in written]
                stack.enter_context(_audit.only_declared_writes(reached + arrays, ranges))
                stack.enter_context(_audit.no_torch_randomness(reached, self.device._ordinal))
            yield

    def _on_cpu(self, pointers: list[Pointer], values: list[Any]) -> None:
        """The function gets copies, but may write the originals by their own names."""
        before = {at: bytes(at._on_host()) for at in pointers}
        copies = [bytearray(before[at]) for at in pointers]
        if self.framework == "numpy":
            super().__call__(copies, values)
        else:
            hosted = zip(self.uses, copies, strict=True)
            tensors = [
                self.torch.on_cpu(use.view._array(data), use.view.dtype) for use, data in hosted
            ]
            self.invoke(self.arrange(tensors, values))
        for use, at, data in zip(self.uses, pointers, copies, strict=True):
            if use.writes and data != before[at]:
                # Ranges may overlap, so only the elements that this copy changed are stored.
                old, new, now = (
                    np.frombuffer(buffer, np.uint8).reshape(-1, at._dtype.itemsize)
                    for buffer in (before[at], data, at._on_host())
                )
                changed = (old != new).any(axis=1)
                now[changed] = new[changed]
