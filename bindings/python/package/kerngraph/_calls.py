"""The user's functions, and the arguments that steps call them with.

The native module holds only weak references to them, and graphs and executables the strong ones. So
the collector sees every cycle, such as an object whose method is a step of its own executable.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from _kerngraph import native

from ._arrays import PageableError, borrow, borrow_bytes, in_memory_order, is_on
from ._errors import InputError
from ._handle import DeviceHandle
from ._ranges import Extent
from ._sizes import Param
from ._state import SCALARS, Snapshot, display, extent_of, is_array
from ._views import Access, View, require_writable

Function = Callable[..., Any]


@dataclass(eq=False)
class Use:
    """An `Access` whose array has been borrowed."""

    view: View
    mode: str
    # If the view has the array's axes in the order of its memory, what puts them back.
    axes: tuple[int, ...] | None = None

    @property
    def writes(self) -> bool:
        return self.mode != "read"

    @property
    def pair(self) -> tuple[native.View, str]:
        return self.view._native, self.mode

    def array(self, data: bytearray) -> NDArray[Any]:
        array = self.view._array(data)
        array.flags.writeable = self.writes
        return array


class Scope:
    """Borrows the arrays of a graph or a launch, and keeps all that those need."""

    def __init__(self, device: DeviceHandle) -> None:
        self.device = device
        self.kept: dict[int, object] = {}
        self.written: set[Extent] = set()
        self.rotating: set[Extent] = set()
        # A captured step declares nothing, and what it writes will not be found.
        self.has_unknown_writes = False

    def include(self, other: Scope) -> None:
        self.kept.update(other.kept)
        self.written |= other.written
        self.rotating |= other.rotating
        self.has_unknown_writes |= other.has_unknown_writes

    def keep(self, value: object) -> None:
        self.kept[id(value)] = value

    def weakly(self, call: Function) -> Function:
        self.keep(call)
        reference = weakref.ref(call)
        # It is gone only if the collector is finalising its executable, which nobody waits for.
        return lambda *args: alive(*args) if (alive := reference()) else None

    def view(self, target: Any, writes: bool = False) -> View:
        view = target if isinstance(target, View) else borrow(self.device, target)
        if view._slot and writes:
            view._slot.written = True
        if view._memory:
            self.keep(view._memory)
            if writes:
                require_writable(view)
                self.written.add(view._memory.buffer.extent())
        return view

    def binding(self, slot: object, target: Any) -> View:
        if not (isinstance(slot, View) and slot._slot and slot._slot.whole is slot._native):
            raise TypeError(f"{slot!r} cannot be bound: use what `Graph.slot` returned")
        view = self.view(target, slot._slot.written)
        if view.dtype != slot.dtype:
            raise InputError(
                f"a slot of type {slot.dtype} cannot be bound to {view!r}: convert that"
            )
        return view

    def use(self, access: object, any_order: bool = False) -> Use:
        """With `any_order` the array need only be dense, and not in row-major order."""
        if not isinstance(access, Access):
            raise TypeError(
                f"{type(access).__name__} cannot be declared: pass a view or an array as "
                "`kg.read(x)`, `kg.write(x)` or `kg.update(x)`"
            )
        target, axes = in_memory_order(access._target) if any_order else (access._target, None)
        return Use(self.view(target, access._mode != "read"), access._mode, axes)

    def uses(self, access: object, name: str | None = None) -> list[Use]:
        """One for an array, and for a container one for each array in it."""
        if not (isinstance(access, Access) and is_container(access._target)):
            return [self.use(access, any_order=True)]
        target, found = access._target, {}
        for path, value in Snapshot({name or type(target).__name__: target}).values():
            if isinstance(value, View):
                found[id(value)] = value
            elif is_array(value) and id(value) not in found and is_on(self.device, value):
                found[id(value)] = borrow_bytes(self.device, extent_of(value), value, display(path))
        if not found and not hasattr(target, "__dict__"):
            raise TypeError(
                f"the {type(target).__name__} holds no view or array that is on this device: use "
                "`device.upload`"
            )
        return [Use(self.view(it, access._mode != "read"), access._mode) for it in found.values()]


def is_container(target: object) -> bool:
    protocols = "__dlpack__", "__cuda_array_interface__"
    is_one = isinstance(target, (View, *SCALARS)) or is_array(target)
    return not (is_one or any(hasattr(target, name) for name in protocols))


class Call:
    """A function, with the memory and the parameters that it gets."""

    def __init__(self, function: Function, items: Sequence[Any]) -> None:
        if not callable(function):
            raise TypeError(f"a step needs a function, not {type(function).__name__}")
        self.function, self.items = function, items
        self.uses = [item for item in items if isinstance(item, Use)]
        self.name: str = getattr(function, "__name__", type(function).__name__)

    def declare(self, scope: Scope) -> tuple[list[tuple[native.View, str]], list[Any], Function]:
        params = [item._native for item in self.items if isinstance(item, Param)]
        return [use.pair for use in self.uses], params, scope.weakly(self)

    def arrange(self, arrays: Iterable[Any], values: Iterable[Any]) -> list[Any]:
        """Its arguments, in the order declared."""
        sources = {Use: iter(arrays), Param: iter(values)}
        return [next(sources[type(it)]) if type(it) in sources else it for it in self.items]

    def __call__(self, memory: list[Any], values: list[Any], *more: Any) -> Any:
        arrays = [use.array(data) for use, data in zip(self.uses, memory, strict=True)]
        try:
            return self.invoke(self.arrange(arrays, values), *more)
        finally:
            # A later write would be lost, so it is made an error.
            for array in arrays:
                array.flags.writeable = False

    def invoke(self, args: list[Any], *more: Any) -> Any:
        return self.function(*args)


class Test(Call):
    def invoke(self, args: list[Any], *more: Any) -> bool:
        verdict = self.function(*args)
        if verdict is None:
            raise TypeError(
                f"`{self.name}` returned None, and must return whether the condition holds"
            )
        return bool(verdict)


class Choice(Call):
    def invoke(self, args: list[Any], *more: Any) -> int:
        return max(-1, min(operator.index(self.function(*args)), 1 << 32))


def host_items(scope: Scope, args: Iterable[object]) -> list[Any]:
    """What a host step declares. NumPy arrays that the GPU cannot reach are passed as they are."""
    items: list[Any] = []
    for arg in args:
        try:
            items.append(arg if isinstance(arg, Param) else scope.use(arg))
        except PageableError:
            if not (isinstance(arg, Access) and isinstance(arg._target, np.ndarray)):
                raise
            array = arg._target.view()
            array.flags.writeable &= arg._mode != "read"
            items.append(array)
    return items


@dataclass(frozen=True, eq=False)
class HostDecision:
    """A host step whose result decides a region: from `on_host`."""

    _function: Function
    _args: tuple[Access | Param, ...]


def on_host(function: Function, *args: Access | Param) -> HostDecision:
    """A condition or a selector that calls `function` each time, as `Graph.host` does.

    The function returns whether the condition holds, or the number of the case.
    """
    return HostDecision(function, args)
