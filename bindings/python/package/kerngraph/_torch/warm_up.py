"""Calls a step's function for real, to learn what it does, and then undoes all of it.

The warm-up is not the step's first real execution, since `compile` must have no effect, and a run
may never reach the step. Each call starts from the same memory and random state:

1. A traced call, in which libraries load and state such as an optimizer's is made.
2. A second traced call. If it differs from the first, the state that the first one made is given
   its initial values, and a third call shows whether that gives the first call's results, and
   whether the function has settled.
3. A call with no tracing, in which `torch.compile` compiles.

Every rank must run a collective equally often. So a function that has one gets exactly three traced
calls, whatever this rank finds.
"""

from __future__ import annotations

import contextlib
import importlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._errors import Hazard, Refusal, caller
from .._ranges import AddressSet, Extent
from .._state import Change, Snapshot, display, is_array, is_tensor, listed, noting_names
from .arguments import SafeIndices
from .flow import Flow, Kind, Notes
from .memory import Reached, Storage, bytes_of, tensors_in, whole
from .trace import RANDOM, Made, Touched, Trace, Tracer
from .undo import Undo, checksum

_IN_PLACE = (
    "keep such state in a tensor on the GPU, and change that in place, as `h.copy_(h + 1)` does"
)
_CALL_FIRST = "call the function once yourself before you record it, so that its state exists"
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# How far the results of a step that is not deterministic may differ between calls.
_NOISE = 1e-2

Summary = dict[int, tuple[float, ...]]


class NoTrips(Exception):
    """The outermost loop's predicate is false at once, so its body must not be warmed up."""


@dataclass
class Subject:
    """A function to be warmed up and recorded."""

    call: Callable[[], Any]
    # What it reaches Python state through, by name.
    roots: Mapping[str, object]
    device: torch.device
    # Tensors over the memory that it declares: all of it, and the part that it may write.
    declared: list[Tensor] = field(default_factory=list)
    writable: list[Tensor] = field(default_factory=list)
    # This is `None` unless it may hold loops and branches.
    notes: Notes | None = None

    def snapshot(self, names: set[str] | None) -> Snapshot:
        return Snapshot(self.roots, names, with_contents=self.device.type != "cpu")


@dataclass
class Findings:
    """What a warm-up has learnt. Without one, nothing is known."""

    trace: Trace = field(default_factory=Trace)
    # Storages that changed, whether or not an operator was seen to write them.
    changed: list[Storage] = field(default_factory=list)
    # The attribute names that the function's code uses, if they are known.
    names: set[str] | None = None
    hazards: list[Hazard] = field(default_factory=list)
    is_warmed_up: bool = False


def describe(storage: Storage, reached: Reached, touched: Touched | None) -> str:
    if name := reached.name(storage):
        return f"`{name}`"
    return f"a {touched.dtype} tensor of shape {touched.shape}" if touched else "a tensor"


def _summarise(storage: Storage, dtype: torch.dtype) -> tuple[float, ...]:
    """A few numbers that differ if the values do. The two zeros of a float count as equal."""
    data = bytes_of(storage)
    if dtype not in _FLOATS or len(data) % dtype.itemsize:
        return (checksum(data),)
    sums = torch.zeros(2, dtype=torch.float64, device=data.device)
    for part in data.view(dtype).split(1 << 22):
        values = part.double().nan_to_num(1.0, 2.0, 3.0)
        sums += torch.stack([values.abs().sum(), values.sum()])
    return tuple(sums.tolist())


def _has_history(value: Any) -> bool:
    """A view is left out, since it gets a new history whenever its base is changed."""
    return is_tensor(value) and value._base is None and value.grad_fn is not None


def _is_near(first: tuple[float, ...], later: tuple[float, ...]) -> bool:
    return all(abs(a - b) <= _NOISE * abs(first[0]) for a, b in zip(first, later, strict=True))


class _Rehearsal(Flow):
    """Runs each body and branch once, whatever its predicate says."""

    def __init__(self, warm_up: WarmUp, mode: SafeIndices, checks: bool) -> None:
        super().__init__(warm_up.subject.device, warm_up.subject.notes)
        self._warm_up, self._mode, self._checks = warm_up, mode, checks
        self.hazards: list[Hazard] = []

    def _unseen(self) -> contextlib.AbstractContextManager[None]:
        return self._mode.paused() if isinstance(self._mode, Tracer) else contextlib.nullcontext()

    @contextlib.contextmanager
    def region(self, kind: Kind, predicate: Tensor, function: Callable[..., Any]) -> Iterator[None]:
        is_whole_step = kind == "while" and not self.depth
        checks, line = self._checks and not is_whole_step, caller()
        subject = Subject(function, {"function": function}, self.device)
        with self._unseen():
            is_skipped = bool(predicate) == (kind == "else")
            before = subject.snapshot(self._warm_up.names) if checks else None
        if is_skipped and is_whole_step:
            raise NoTrips
        # From here on, values may be ones that the real flow would never give.
        self._mode.is_on |= is_skipped
        self.depth += 1
        yield
        self.depth -= 1
        with self._unseen():
            self._mode.is_on |= kind == "while" and bool(predicate)
            if before:
                changes = before.changes_to(subject.snapshot(self._warm_up.names))
                self._check(kind, changes, line)

    def _check(self, kind: Kind, changes: list[Change], line: tuple[str, int]) -> None:
        """The device decides how often a region runs, so Python state cannot follow it."""
        assert isinstance(self._mode, Tracer)
        # A gradient that is made anew before it is used does not depend on the trips before.
        changes = [
            it
            for it in changes
            if not (it.path.endswith(".grad") and is_array(it.old) and is_array(it.new))
        ]
        if changes:
            where = "a nested loop" if kind == "while" else "a branch"
            self.hazards.append(
                Hazard(
                    f"changes {listed(changes)} in {where}, which Python does once while it is "
                    "recorded, and not each time that the device runs it",
                    f"return the new value, or {_IN_PLACE}. For gradients, use "
                    "`zero_grad(set_to_none=False)`",
                    line,
                    is_certain=any(is_array(it.old) or is_array(it.new) for it in changes),
                )
            )


@dataclass
class _Call:
    trace: Trace
    changed: list[Storage]
    results: Summary
    changes: list[Change]
    hazards: list[Hazard]


class WarmUp:
    def __init__(self, subject: Subject, has_settled: bool = False) -> None:
        """`has_settled` says that the function has been warmed up with other arguments before."""
        self._has_settled = has_settled
        self.subject, self.undo = subject, Undo(subject.device)
        self.names: set[str] | None = set()
        self._state = subject.snapshot(None)
        self._reached = Reached(self._state, subject.device)
        self._history = {path: it.grad_fn for path, it in self._state.values() if _has_history(it)}
        # The storages whose values are compared between calls, each with its element type.
        self._compared: dict[int, tuple[Storage, torch.dtype]] = {}
        self._needs_safe_indices, self._calls = False, 0

    def run(self) -> Findings:
        # A dispatch mode would import this at its first operator, in the middle of the call.
        importlib.import_module("torch._dynamo")
        subject, undo = self.subject, self.undo
        undo.protect([it.untyped_storage() for it in subject.writable], declared=True)
        undo.protect(self._reached.storages.values())
        for generator in generators_of(self._state, subject.device):
            undo.before_draw(generator)
        try:
            last, hazards = self._settle()
            hazards += self._growing_history(last.trace)
            mode = SafeIndices()
            with _Rehearsal(self, mode, False).entered():
                with mode if self._needs_safe_indices else contextlib.nullcontext():
                    subject.call()
            changed = undo.changed()
        finally:
            undo.restore()
        for storage in undo.lost():
            raise Refusal(
                f"changes {self._describe(storage, last)} in a kernel that is no PyTorch operator, "
                "and it was too large to be copied first, so the warm-up has changed it for good",
                "declare it as `uses=[kg.update(tensor)]`. If the GPU has no room for a copy, call "
                "the function once yourself, and pass `warm_up=False`",
            )
        hazards += last.hazards
        return Findings(last.trace, changed + last.changed, self.names, hazards, is_warmed_up=True)

    def _growing_history(self, trace: Trace) -> list[Hazard]:
        """Autograd would know of the warm-up's changes to a tensor, and of none in a run."""
        for path, value in self._state.values():
            for tensor in tensors_in(value) if _has_history(value) else ():
                touched = trace.touched.get(id(tensor.untyped_storage()))
                if touched and touched.written and tensor.grad_fn is not self._history.get(path):
                    message = (
                        f"changes `{display(path)}` in place with a value that requires a "
                        "gradient, and none can flow through the runs of a recording"
                    )
                    return [Hazard(message, "`detach()` that value", touched.line, is_certain=True)]
        return []

    def _describe(self, storage: Storage, call: _Call) -> str:
        return describe(storage, self._reached, call.trace.touched.get(id(storage)))

    def _traced_call(self) -> _Call:
        subject, is_first = self.subject, not self._calls
        self._calls += 1
        before = None if is_first else subject.snapshot(self.names)
        tracer, used = Tracer(subject.device, self.undo), set[str]()
        flow = _Rehearsal(self, tracer, not is_first)
        # Compiled functions run uncompiled here, so that their operators are seen.
        with torch.compiler.set_stance("force_eager"), noting_names(used) as is_noting:
            with flow.entered(), tracer:
                returned = subject.call()
        trace = tracer.trace
        self._needs_safe_indices |= tracer.was_needed
        # Both snapshots of one call must follow the same attributes.
        changes = before.changes_to(subject.snapshot(self.names)) if before else []
        self.names = self.names | used if is_noting and self.names is not None else None
        self._state, earlier = subject.snapshot(self.names), self._reached
        self._reached = Reached(self._state, subject.device)
        if self._drops_result(returned, trace):
            flow.hazards.append(Hazard.dropped_result())
        del returned
        # Another thread may be writing the tensors that the function turns out not to reach.
        unreached = [it for it in earlier.storages.values() if not self._reached.name(it)]
        self.undo.forget(it for it in unreached if is_first and id(it) not in trace.touched)
        changed = self.undo.changed()
        if is_first:
            self._add_made_by_others(trace, earlier)
            self._choose_compared(trace, changed)
        # The second call may have begun with state that the first has left, so it is not compared.
        compared = {} if self._calls == 2 else self._compared
        results = {key: _summarise(*it) for key, it in compared.items()}
        self.undo.restore(changed)
        return _Call(trace, changed, results, changes, flow.hazards)

    def _drops_result(self, returned: Any, trace: Trace) -> bool:
        storages = [it.untyped_storage() for it in tensors_in(returned)]
        return any(id(it) in trace.made and not self._reached.name(it) for it in storages)

    def _add_made_by_others(self, first: Trace, earlier: Reached) -> None:
        """CuPy and extensions can make state with no operator."""
        for key, storage in self._reached.storages.items():
            if not (key in first.made or key in first.touched or earlier.name(storage)):
                first.made[key] = Made(weakref.ref(storage), torch.uint8, number=0, sources=0)

    def _choose_compared(self, first: Trace, changed: list[Storage]) -> None:
        for storage in changed:
            self._compared[id(storage)] = storage, torch.uint8
        for key, touched in first.touched.items():
            if touched.written or key in self._compared:
                self._compared[key] = touched.storage, touched.dtype
        for key, made in list(first.made.items()):
            if (storage := made.storage()) is not None:
                self._compared[key] = storage, made.dtype

    def _settle(self) -> tuple[_Call, list[Hazard]]:
        """The call that later ones are like, and what is wrong with recording that."""
        first = self._traced_call()
        new = {key: it[0] for key, it in self._compared.items() if key in first.trace.made}
        if self._has_settled and not new and not first.trace.collective:
            return first, []
        self.undo.protect([*new.values(), *self._reached.storages.values()])
        second = self._traced_call()
        written = {key for key, it in second.trace.touched.items() if it.written}
        written.update(map(id, second.changed))
        if first.trace.first_difference(second.trace) is None and not written & new.keys():
            last = self._traced_call() if first.trace.collective else second
            return last, self._frozen_state(last, None)

        state = {key: new[key] for key in written & new.keys()}
        for key, storage in state.items():
            if isinstance(initial := first.trace.made[key].initial, Tensor):
                bytes_of(storage).copy_(initial)
            else:
                # This is also right for state that starts as its first update, as a gradient does.
                bytes_of(storage).zero_()
        self.undo.forget(state.values())
        self.undo.protect(state.values())
        third = self._traced_call()
        difference = second.trace.first_difference(third.trace)
        hazards = self._frozen_state(third, difference)
        if difference is None:
            hazards += self._first_call_differs(first, third, new.keys() - written)
        return third, hazards

    def _frozen_state(self, call: _Call, difference: Any) -> list[Hazard]:
        def is_frozen(change: Change) -> bool:
            """A tensor that only replaces one which the call did not use is an output."""
            if not (is_array(change.old) and is_array(change.new)) or change.old is change.new:
                return True
            return any(
                id(it.untyped_storage()) in call.trace.touched for it in tensors_in(change.old)
            )

        frozen = [change for change in call.changes if is_frozen(change)]
        if difference:
            name, line = difference
            cause = listed(frozen) or "state on the host"
            message = (
                f"changes {cause} at each call, so that `{name}` gets other arguments each time, "
                "and a recording would repeat those of one call"
            )
            return [Hazard(message, _IN_PLACE, line, is_certain=True)]
        if frozen or call.trace.host_write:
            return [Hazard.frozen_state(listed(frozen) or "a CPU tensor", call.trace.host_write)]
        return []

    def _first_call_differs(self, first: _Call, later: _Call, constant: set[int]) -> list[Hazard]:
        """`constant` has the storages that the first call made, and that later ones only read."""
        varying = AddressSet(self._varying(later))
        sources = RANDOM
        for key, touched in first.trace.touched.items():
            if varying.overlaps(*whole(touched.storage)):
                sources |= first.trace.bits[key]
        stale = [
            key
            for key in constant & later.trace.touched.keys()
            if first.trace.made[key].sources & sources
        ]
        wrong = [key for key, it in first.results.items() if later.results[key] != it]
        if wrong and (first.trace.collective or self._traced_call().results != later.results):
            wrong = [key for key in wrong if not _is_near(first.results[key], later.results[key])]
        storages = [self._compared[key][0] for key in stale + wrong]
        storages += [
            it.storage
            for key, it in later.trace.touched.items()
            if it.written and key not in self._compared
        ]
        if not storages:
            return []
        names = listed(self._describe(storage, later) for storage in storages)
        message = (
            "does other work at its first call than at later ones, and only the later form is "
            f"recorded, so {names} may be wrong"
        )
        return [Hazard(message, _CALL_FIRST)]

    def _varying(self, call: _Call) -> Iterator[Extent]:
        """The memory that may hold other values at the first real call than it does now."""
        yield from (whole(it.untyped_storage()) for it in self.subject.declared)
        yield from map(whole, call.changed)
        for touched in call.trace.touched.values():
            yield from touched.written


def generators_of(state: Snapshot, device: torch.device) -> list[torch.Generator]:
    """The device's default generator, and those of the device that a snapshot reaches."""
    on_cpu = device.type == "cpu"
    default = torch.default_generator if on_cpu else torch.cuda.default_generators[device.index]
    found = [it for _, it in state.values() if type(it) is torch.Generator]
    return [default, *(it for it in found if it.device.type == device.type)]
