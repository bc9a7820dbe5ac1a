"""Tells whether two calls were given the same functions, though each made its lambdas anew."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from torch import Tensor

from .._state import SCALARS, has_address, host_contents

# Longer containers count by their identity.
_LONGEST = 1024


def layout_of(tensor: Tensor) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad


class Closures:
    """The code of some functions, and what they have captured.

    `key` has everything but the addresses of the tensors on the GPU, which are in `tensors`.
    """

    def __init__(self, values: Any) -> None:
        self.tensors: list[Tensor] = []
        # The numbers of the tensors that are somewhere else than in a cell or a cell's tuples.
        self.fixed: set[int] = set()
        # The cells and containers whose contents the key has, by identity.
        self.described: dict[int, Any] = {}
        # The objects whose identity the key has. They must live as long as it is used.
        self.objects: list[object] = []
        self._numbers: dict[int, int] = {}
        self.key = self._describe(values, in_cell=False)

    def _describe(self, value: Any, in_cell: bool) -> Hashable:
        kind = type(value)
        if issubclass(kind, SCALARS):
            return kind, repr(value)
        if issubclass(kind, Tensor) and value.is_cuda and has_address(value):
            number = self._numbers.setdefault(id(value), len(self.tensors))
            self.tensors += [value] * (number == len(self.tensors))
            if not in_cell:
                self.fixed.add(number)
            return number, layout_of(value)
        if (contents := host_contents(value)) is not None:
            return kind, value.shape, value.dtype, contents
        if kind is tuple and len(value) <= _LONGEST:
            self.described[id(value)] = value
            return tuple(self._describe(item, in_cell) for item in value)
        if kind is types.MethodType:
            return self._describe((value.__func__, value.__self__), False)
        if kind is functools.partial:
            return self._describe((value.func, value.args, value.keywords), False)
        is_small = kind in (list, dict) and len(value) <= _LONGEST
        if not (is_small or kind in (types.FunctionType, types.CellType)):
            self.objects.append(value)
            return id(value)
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)]
        self._numbers[id(value)], self.described[id(value)] = len(self.described), value
        if kind is types.CellType:
            try:
                return self._describe(value.cell_contents, True)
            except ValueError:
                return None
        if kind is types.FunctionType:
            self.objects += [value.__code__, value.__globals__]
            parts = value.__closure__, value.__defaults__, value.__kwdefaults__
            return id(value.__code__), id(value.__globals__), self._describe(parts, False)
        return kind, self._describe(tuple(value.items() if kind is dict else value), False)

    @contextlib.contextmanager
    def replaced(self, stand_ins: Mapping[int, Tensor]) -> Iterator[None]:
        """During the block, the cells hold these tensors in place of those with the same number."""
        by_identity = {id(self.tensors[number]): it for number, it in stand_ins.items()}

        def replace(value: Any) -> Any:
            if type(value) is tuple and len(value) <= _LONGEST:
                items = tuple(map(replace, value))
                return value if list(map(id, items)) == list(map(id, value)) else items
            return by_identity.get(id(value), value)

        originals = []
        for cell in self.described.values():
            with contextlib.suppress(ValueError):
                if type(cell) is types.CellType:
                    if (new := replace(cell.cell_contents)) is not cell.cell_contents:
                        originals.append((cell, cell.cell_contents))
                        cell.cell_contents = new
        try:
            yield
        finally:
            for cell, value in originals:
                cell.cell_contents = value
