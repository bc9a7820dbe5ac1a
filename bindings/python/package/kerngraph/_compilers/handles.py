"""Finds what a `CUfunction` belongs to: its module, or the Python object that has loaded it."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
import weakref
from collections.abc import Callable
from typing import Any


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _ask(call: str, handle: int) -> int | None:
    answer = ctypes.c_void_p()
    failed = getattr(_driver(), call)(ctypes.byref(answer), ctypes.c_void_p(handle))
    return None if failed else answer.value


def module_of(function: int) -> int | None:
    return _ask("cuFuncGetModule", function)


def function_of(kernel: int) -> int | None:
    """The function that a `CUkernel` has in the current context."""
    return _ask("cuKernelGetFunction", kernel)


def loaded(module: str, name: str) -> Any:
    """A member of a module, or `None` if the program has not imported that."""
    return getattr(sys.modules.get(module), name, None)


def is_instance(value: object, module: str, name: str) -> bool:
    kind = loaded(module, name)
    return isinstance(kind, type) and isinstance(value, kind)


def _with_subclasses(kind: type) -> list[type]:
    return [kind, *(it for child in kind.__subclasses__() for it in _with_subclasses(child))]


class Instances:
    """The live objects of some Python classes, each given by its module and name.

    Listing them visits the whole heap, so that is done only for a kernel that is new.
    """

    def __init__(self, *classes: tuple[str, str]) -> None:
        self._classes = classes
        self._known: list[weakref.ref[Any]] = []
        self._absent: set[tuple[int, str]] = set()

    def owner(self, function: int, symbol: str, owns: Callable[[Any], bool]) -> Any:
        """The one object that `owns` accepts, if there is just one."""
        found = self._matching(owns)
        bases = [kind for place in self._classes if (kind := loaded(*place))]
        if bases and not found and (function, symbol) not in self._absent:
            kinds = [kind for base in bases for kind in _with_subclasses(base)]
            self._known = [weakref.ref(it) for it in gc.get_referrers(*kinds) if type(it) in kinds]
            if not (found := self._matching(owns)):
                self._absent.add((function, symbol))
        return found[0] if len(found) == 1 else None

    def _matching(self, owns: Callable[[Any], bool]) -> list[Any]:
        return [it for known in self._known if (it := known()) is not None and owns(it)]
