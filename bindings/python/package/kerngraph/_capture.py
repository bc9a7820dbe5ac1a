"""Captured steps: calls a function with the frameworks on our stream, and gives it their arrays."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from _kerngraph import native

from . import _audit
from ._arrays import permuted
from ._calls import Call, Function, Use
from ._communicator import Communicator
from ._compilers.cupy import noting_ufuncs
from ._errors import Hazard, InputError, Site
from ._frameworks import CuPy, Torch, supported_torch
from ._handle import DeviceHandle
from ._pointer import Pointer
from ._ranges import AddressSet
from ._state import Snapshot, display, extent_of, has_address, is_array, is_tensor, listed
from ._streams import active_cupy, active_torch

# Recording changes state that is the whole process's.
RECORDING = threading.RLock()


@dataclass
class Library:
    lane: native.Token | None
    pageable: str
    communicator: native.Communicator | None = None
    stream: tuple[native.Device, int] | None = None
    warm_up: bool = False
    undoes_itself: bool = False
    eager: bool = False
    allow_empty: bool = False
    allow_default_stream: bool = False
    # For a profile, what made each node of the latest recording. The library holds this very list.
    node_sources: list[tuple[str, list[str], str, int]] = field(default_factory=list)


def parameter_names(function: Function, count: int) -> list[str]:
    """The names of its first parameters, or stand-ins for them."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [it.name for it in parameters if it.kind < it.VAR_POSITIONAL]
    return names[:count] + [f"argument {at + 1}" for at in range(len(names), count)]


def choose_framework(
    device: DeviceHandle, label: str, args: Sequence[Any], uses: Sequence[Use], given: str | None
) -> str:
    """The one that is given, or else that of the declared arrays."""
    memory = [it.view._memory for it in [*args, *uses] if isinstance(it, Use)]
    named = {it.framework for it in memory if it} - {None, "numpy"}
    if given is None and not named:
        if device.is_reference:
            given = "numpy"
        elif active_torch() and not any(isinstance(it, Use) for it in args):
            given = "torch"
    if given is None and len(named) != 1:
        raise InputError(
            f"the arguments do not say what kind of array `{label}` takes: pass "
            '`framework="torch"`, "cupy" or "raw"'
        )
    framework = given or str(named.pop())
    allowed = ("numpy" if device.is_reference else "cupy", "torch", "raw")
    if framework not in allowed:
        raise InputError(f"`framework` is {framework!r}, and on this device is one of {allowed}")
    return framework


def _arrays_in(snapshot: Snapshot) -> Iterator[tuple[str, Any]]:
    for path, value in snapshot.values():
        if is_array(value) and (not is_tensor(value) or has_address(value)):
            yield path, value


class Capture(Call):
    """A step that the library captures itself, or that is not recorded at all.

    The step's `uses` come after its arguments, and the function is not given them.
    """

    # If what the step uses is found when it is compiled, the token that stands for that until then.
    placeholder: native.Token | None = None
    # Whether it is in a branch of its graph, or of a graph that calls that.
    in_branch = False
    communicator: Communicator | None = None

    def __init__(
        self,
        device: DeviceHandle,
        function: Function,
        args: list[Any],
        uses: list[Use],
        framework: str,
        library: Library,
        site: Site,
    ) -> None:
        super().__init__(function, args + uses)
        self.device, self.arity, self.framework = device, len(args), framework
        self.library, self.site = library, site
        finds_writes = framework == "torch" or (device.is_reference and not self.uses)
        if library.warm_up and not finds_writes and not any(use.writes for use in self.uses):
            raise InputError(
                f"`{self.name}` declares no write, so its warm-up cannot be undone: pass what it "
                "changes as `kg.write(x)` or `kg.update(x)`, or pass `warm_up=False`"
            )
        if framework in ("torch", "cupy"):
            importlib.import_module(framework)
        self.torch, self.cupy = Torch(device._ordinal), CuPy(device._ordinal)
        skipped = framework == "raw"
        self._named = dict(
            zip(parameter_names(function, skipped + len(args))[skipped:], args, strict=True)
        )
        # The function, and the modules and other objects that it is given.
        self.roots: dict[str, object] = {self.name: function}
        self.roots.update((name, it) for name, it in self._named.items() if type(it) is not Use)
        # The memory that the function reached at its first recording and at its latest, which the
        # kernels may read. Holding all between would keep every input that its `self` has seen.
        self.held: list[list[object]] = []
        self._plans: dict[int, object] = {}
        self._has_checked_result = False

    def name_arrays(self) -> None:
        """Names each declared array by its path from the function, or else by its parameter."""
        borrowed = [use.view._memory for use in self.uses if use.view._memory]
        borrowed = [it for it in borrowed if it.framework in ("torch", "cupy")]
        if not borrowed:
            return
        names = {}
        for name, arg in self._named.items():
            if isinstance(arg, Use) and arg.view._memory:
                names[arg.view._memory.buffer.extent()] = name
        paths = _arrays_in(Snapshot(self.roots, with_contents=False))
        names.update(reversed([(extent_of(array), display(path)) for path, array in paths]))
        for memory in borrowed:
            if name := names.get(memory.buffer.extent(), ""):
                memory.buffer.set_name(name)

    def pointers(self, memory: list[Any]) -> list[Pointer]:
        return [Pointer(use.view, *place) for use, place in zip(self.uses, memory, strict=True)]

    def arrange(self, arrays: Iterable[Any], values: Iterable[Any]) -> list[Any]:
        pairs = zip(self.uses, arrays, strict=True)
        ordered = [permuted(it, use.axes) if use.axes and is_array(it) else it for use, it in pairs]
        return super().arrange(ordered, values)

    def __call__(self, memory: list[Any], values: list[Any], *more: Any) -> None:
        stream, capturing = more
        pointers = self.pointers(memory)
        if self.device.is_reference and self.framework != "raw":
            return self._on_cpu(pointers, values)
        with self.on_stream(stream), contextlib.ExitStack() as stack:
            arrays: list[Any] = pointers
            if self.framework != "raw":
                arrays = list(map(getattr(self, self.framework).array, pointers))
            if self.library.eager:
                stack.enter_context(self._random_state_on_host())
            elif not self.device.is_reference:
                stack.enter_context(self._recording(capturing, pointers, arrays))
            self.invoke(self.arrange(arrays, values), stream)

    def call(self, args: list[Any], *more: Any) -> Any:
        first = more if self.framework == "raw" else ()
        with self.torch.modes():
            return self.function(*first, *args[: self.arity])

    def invoke(self, args: list[Any], *more: Any) -> None:
        result = self.call(args, *more)
        if result is None or self._has_checked_result:
            return
        self._has_checked_result = True
        kept = _arrays_in(Snapshot({**self.roots, "arguments": args}, with_contents=False))
        known = AddressSet(extent_of(array) for _, array in kept)
        returned = _arrays_in(Snapshot({"result": result}, (), with_contents=False))
        if self.framework != "raw" and not all(known.covers(*extent_of(it)) for _, it in returned):
            self.site.warn(Hazard.dropped_result())

    def frameworks(self) -> list[Torch | CuPy]:
        if self.device.is_reference:
            return []
        torch = [self.torch] if active_torch() or self.framework == "torch" else []
        return [*torch, *([self.cupy] if active_cupy() else [])]

    @contextlib.contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for framework in self.frameworks():
                stack.enter_context(framework.on_stream(stream))
            yield

    def _random_state_on_host(self) -> contextlib.AbstractContextManager[None]:
        if self.torch in self.frameworks() and supported_torch():
            from ._torch import runtime

            if running := runtime.current():
                return running.drawing_on_host()
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _recording(
        self, capturing: bool, pointers: list[Pointer], arrays: list[Any]
    ) -> Iterator[None]:
        """Surrounds a warm-up or a capture."""
        frameworks = [it for it in self.frameworks() if it is self.cupy or supported_torch()]
        with RECORDING, contextlib.ExitStack() as stack:
            reached = _audit.reachable(list(self.roots.values()))
            if not capturing:
                if self.torch in frameworks:
                    stack.enter_context(self._only_declared_torch(reached + arrays, pointers))
                if self.cupy in frameworks:
                    stack.enter_context(noting_ufuncs())
                yield
                return
            before = Snapshot(self.roots, with_contents=False)
            stack.enter_context(_audit.no_host_randomness(reached))
            for framework in frameworks:
                stack.enter_context(framework.private_pool())
            self.held[1:] = [_audit.device_memory(reached)]
            yield
            self._plans.update((id(plan), plan) for plan in _audit.cupy_plans())
        changes = before.changes_to(Snapshot(self.roots, with_contents=False))
        # Such a step's reads are not known, so an array that replaces another counts as well.
        if changes and self.framework != "torch":
            self.site.warn(Hazard.frozen_state(listed(changes)))

    @contextlib.contextmanager
    def _only_declared_torch(self, reached: list[Any], pointers: list[Pointer]) -> Iterator[None]:
        from ._torch.modes import warning_of_undeclared_writes

        pairs, ordinal = zip(pointers, self.uses, strict=True), self.device._ordinal
        written = AddressSet((at.address, at.nbytes) for at, use in pairs if use.writes)
        with (
            warning_of_undeclared_writes(self.site, self.roots, ordinal, written),
            _audit.only_declared_writes(reached, written),
            _audit.no_torch_randomness(reached, ordinal),
        ):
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
