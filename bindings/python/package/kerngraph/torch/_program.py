"""An outermost loop or branch, recorded and compiled for one set of shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._calls import Call, Scope, Use
from .._capture import Library
from .._device import Device
from .._errors import InputError
from .._executable import Executable
from .._graph import Graph, Options
from .._ranges import AddressSet
from .._state import extent_of
from .._streams import wait_for_frameworks
from .._torch.record import Region, Segment
from .._torch.runtime import StepRuntime
from .._torch.step import TorchCapture, uses_of
from ._closures import Closures
from ._group import ProcessGroup
from ._tree import Leaves, flatten, map_leaves, tensors_of, unflatten

# Gets the state, and returns the result and the paths of the leaves that it leaves in place.
Outermost = Callable[[Any], tuple[Any, set[str]]]

_OPTIONS = Options(True, [], False, False, False)


@functools.cache
def _open(ordinal: int) -> Device:
    return Device.cuda(ordinal)


class _Replay(Call):
    """A step that adds a recorded segment to the library's capture."""

    def __init__(self, segment: Segment, uses: list[Use]) -> None:
        super().__init__(segment.add_to_capture, uses)

    def __call__(self, memory: list[Any], values: list[Any], *more: Any) -> None:
        self.function(more[0])


def _predicates(parts: list[Segment | Region]) -> list[Tensor]:
    regions = [part for part in parts if isinstance(part, Region)]
    return [it for region in regions for it in (region.predicate, *_predicates(region.body))]


def _add(
    g: Graph, parts: list[Segment | Region], uses: list[Use], library: Library, label: str
) -> None:
    for part in parts:
        if isinstance(part, Segment):
            g._next()
            declared = _Replay(part, uses).declare(g._scope)
            g._native.capture(declared, library, (label, [], []))
            continue
        begin = {"while": g.while_, "if": g.if_, "else": lambda _: g.else_()}[part.kind]
        with begin(part.predicate):  # type: ignore[operator]
            _add(g, part.body, uses, library, label)


class Program:
    """Its inputs are copied into tensors of its own before each run, and its results out of them.

    Tensors in the functions' closures are used where they are, except those numbered in `copied`.
    """

    def __init__(
        self,
        label: str,
        region: Outermost,
        functions: Mapping[str, object],
        closures: Closures,
        copied: set[int],
        state: Any,
        device: torch.device,
        group: ProcessGroup | None,
    ) -> None:
        leaves = flatten(state)
        self._inputs = {
            path: torch.empty_like(leaf, device=device) for path, leaf in tensors_of(leaves).items()
        }
        self._copied = {at: torch.empty_like(closures.tensors[at]) for at in copied}
        self._in_place = {at: it for at, it in enumerate(closures.tensors) if at not in copied}
        self._addresses = {at: it.data_ptr() for at, it in self._in_place.items()}
        self._objects = closures.objects
        self._copy_in(leaves, closures)

        own_state = unflatten(state, leaves | self._inputs)
        latest: list[Any] = []

        def call() -> None:
            latest[:] = region(own_state)

        probe = Graph(_open(device.index), label)
        probe.capture(call, framework="torch", communicator=group, allow_empty=True, label=label)
        (step,) = probe._captures
        assert isinstance(step, TorchCapture)
        step.roots, step.notes = {**functions, **leaves, **self._inputs}, {}
        runtime = StepRuntime(Scope(step.device), checks=False)
        with closures.replaced(self._copied), runtime.entered():
            step.unwatched = described = Closures(tuple(functions.values())).described
            wait_for_frameworks(step.device)
            probe._finish().compile(step.device._native, _OPTIONS).close()
        runtime.finish_compiling()
        (self._result, self._kept), found = latest, runtime.steps.pop(step)
        # The step is let go, and with it the tensors that only this call's closures have.
        runtime.steps[label], self._cupy = found, step.cupy
        (self._recording,) = found.first
        # Assigning to a closure's variable would not reach the closure of the next call.
        self.is_reusable = not any(
            id(place.holder) in described for place in self._recording.outputs.values()
        )
        accesses = self._recording.accesses
        self._used = AddressSet(it.extent for it in accesses)
        self._written = AddressSet(
            it.extent for it in accesses if it.writes and (it.has_changed or not it.is_assumed)
        )
        self._maybe_written = AddressSet(it.extent for it in accesses if it.writes)

        g, parts = Graph(_open(device.index), label), self._recording.parts
        uses = uses_of(g._scope, accesses, [self._recording])
        uses += [Use(g._scope.view(it, writes=True), "update") for it in _predicates(parts)]
        _add(g, parts, uses, Library(None, "refuse", step.library.communicator), label)
        built = g._finish().compile(step.device._native, _OPTIONS)
        self.executable = Executable(built, g._scope, runtime)
        self._timeout = group._timeout if group else None
        if group:
            group._tied.add(self.executable)

    def _copy_in(self, leaves: Leaves, closures: Closures) -> None:
        with torch.no_grad():
            for path, own in self._inputs.items():
                own.copy_(leaves[path])
            for at, own in self._copied.items():
                own.copy_(closures.tensors[at])

    def _copy_back(self, original: Tensor, copy: Tensor) -> None:
        """One that is only assumed to be written is compared first, as it may not be writable."""
        extent = extent_of(copy)
        if self._written.overlaps(*extent) or (
            self._maybe_written.overlaps(*extent) and not torch.equal(original.to(copy), copy)
        ):
            original.detach().copy_(copy)

    def is_current(self) -> bool:
        """Whether all that it froze is as it was."""
        return not (self._recording.take_changes() or self._recording.has_lost_plans())

    def moved(self, closures: Closures) -> set[int]:
        """The closures' tensors that it cannot use: they are elsewhere, or cannot be copied."""
        now = closures.tensors
        moved = {at for at, address in self._addresses.items() if now[at].data_ptr() != address}
        return moved | {at for at in self._copied if self._written.overlaps(*extent_of(now[at]))}

    def to_copy(self, closures: Closures, moved: set[int]) -> set[int]:
        """The closures' tensors that the next recording copies, so that they may move again."""
        return (self._copied.keys() - moved) | {at for at in moved if self._can_copy(closures, at)}

    def _can_copy(self, closures: Closures, number: int) -> bool:
        """Whether a recording could use a copy of a closure's tensor."""
        tensor, old = closures.tensors[number], self._in_place.get(number)
        return not (
            old is None
            or number in closures.fixed
            or (tensor.requires_grad and torch.is_grad_enabled())
            or self._written.overlaps(*extent_of(old))
            or self._written.overlaps(*extent_of(tensor))
        )

    def run(self, state: Any, closures: Closures) -> Any:
        leaves = flatten(state)
        given = {path: extent_of(leaves[path]) for path in self._inputs}
        own = {path: extent_of(it) for path, it in self._inputs.items()}
        for path, extent in given.items():
            is_changed = path in self._kept and self._written.overlaps(*own[path])
            others = AddressSet(it for other, it in given.items() if is_changed and other != path)
            if self._written.overlaps(*extent) or (
                is_changed and (self._used.overlaps(*extent) or others.overlaps(*extent))
            ):
                raise InputError(
                    f"`{path}` is changed in place, and the functions also reach its memory in "
                    "another way, which would not show that change: leave it out of the state, or "
                    "pass a `clone()` of it"
                )
        self._copy_in(leaves, closures)
        self.executable.run(timeout=self._timeout)
        for at, copy in self._copied.items():
            self._copy_back(closures.tensors[at], copy)
        originals = {}
        for path in self._kept:
            originals[id(self._inputs[path])] = leaves[path]
            self._copy_back(leaves[path], self._inputs[path])

        def result(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            if id(leaf) in originals:
                return originals[id(leaf)]
            is_input = leaf is self._inputs.get(path)
            return leaf.to(leaves[path].device if is_input else leaf.device, copy=True)

        return map_leaves(result, self._result)
