"""A captured PyTorch step on a GPU, and compiling a graph that has some."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch

from _kerngraph import native

from .._arrays import borrow_bytes
from .._calls import Scope, Use
from .._capture import RECORDING, Capture
from .._errors import Hazard, Refusal
from .._frameworks import pin_workspaces
from .._pointer import Pointer
from .._ranges import AddressSet
from .._streams import active_cupy
from . import driver, runtime
from .flow import Notes
from .record import Resources
from .recording import Access, Recording
from .runtime import StepRuntime, StepState
from .warm_up import Findings, Subject, WarmUp


class TorchCapture(Capture):
    """The library calls it to warm up, and then inside a capture, for each set of arguments."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.library.undoes_itself = True
        self.placeholder = native.Token()
        self.resources = Resources(torch.device("cuda", self.device._ordinal))
        # `kerngraph.torch` sets these: see `Subject` and `Recording`. It builds a graph of its own
        # from the recording, and refuses what is certainly wrong.
        self.notes: Notes | None = None
        self.unwatched: Collection[int] = ()
        self._findings: dict[Any, Findings] = {}

    def __call__(self, memory: list[Any], values: list[Any], *more: Any) -> None:
        stream, capturing = more
        key = tuple(memory), repr(values)
        owner = runtime.current() or StepRuntime(Scope(self.device))
        if not owner.may_record:
            raise Refusal(
                "must be recorded for these values, which cannot be done inside another capture",
                "run the executable once with the same parameters and bindings before you capture",
            )
        state = owner.steps.setdefault(self, StepState(self.site))
        pointers = self.pointers(memory)
        with RECORDING, self.on_stream(stream):
            recording = state.reusable.get(key)
            if recording and recording.take_changes():
                del state.reusable[key]
                recording = None
            if not capturing:
                if recording is None:
                    pin_workspaces(self.device._ordinal)
                    warm_up = WarmUp(self._subject(pointers, values), state.latest is not None)
                    self._findings = {key: warm_up.run()}
                return
            if recording is None:
                with driver.capture_suspended(stream):
                    recording = self._record(key, pointers, values, stream)
                    with driver.relaxed():
                        owner.add(state, key, recording, self._undeclared(recording, pointers))
            if sources := [it for segment in recording.segments for it in segment.node_sources]:
                self.library.node_sources[:] = sources
            owner.note_use(state, key, recording, self.in_branch)
            if self.notes is not None:
                return
            if all(segment.graph.can_be_copied() for segment in recording.segments):
                for segment in recording.segments:
                    segment.add_to_capture(stream)
                return
        # It allocates in the driver's pool, so the library must capture it itself to hoist that.
        recording.outputs = {}
        super().__call__(memory, values, *more)

    def _record(
        self, key: Any, pointers: list[Pointer], values: list[Any], stream: int
    ) -> Recording:
        findings = self._findings.pop(key, None) or Findings()
        for hazard in findings.hazards:
            if hazard.is_certain and self.notes is not None:
                raise Refusal(hazard.message, hazard.help, hazard.line)
        with self.cupy.private_pool() if active_cupy() else contextlib.nullcontext():
            subject = self._subject(pointers, values)
            recording = Recording(subject, findings, self.resources, stream, self.unwatched)
        if self.communicator:
            self.communicator._tied.update(segment.graph for segment in recording.segments)
        elif findings.trace.collective:
            keyword = "communicator" if self.notes is None else "group"
            message = "calls a collective, and its process group is not tied to it, so it can hang"
            advice = f"pass a `kerngraph.torch.ProcessGroup` as `{keyword}`"
            recording.hazards.append(Hazard(message, advice, findings.trace.collective))
        return recording

    def _subject(self, pointers: list[Pointer], values: list[Any]) -> Subject:
        arrays = list(map(self.torch.array, pointers))
        args = self.arrange(arrays, values)
        writable = [array for array, use in zip(arrays, self.uses, strict=True) if use.writes]
        device = self.resources.device
        return Subject(lambda: self.call(args), self.roots, device, arrays, writable, self.notes)

    def _undeclared(self, recording: Recording, pointers: list[Pointer]) -> list[Access]:
        extents = [(at.address, at.nbytes) for at in pointers]
        declared = AddressSet(extents)
        writable = AddressSet(it for it, use in zip(extents, self.uses, strict=True) if use.writes)
        found = []
        for access in recording.accesses:
            if writable.covers(*access.extent):
                continue
            if not declared.covers(*access.extent):
                found.append(access)
            elif access.writes and (not access.is_assumed or access.has_changed):
                raise Refusal(
                    f"changes {access.description} that it does not declare as written",
                    "pass it as `kg.update(tensor)`, and not as `kg.read(tensor)`",
                    access.line,
                )
        return found


def uses_of(scope: Scope, accesses: Iterable[Access], recordings: Iterable[Recording]) -> list[Use]:
    """The declarations for what was found, and for the generators that the recordings draw from."""
    uses = []
    for access in accesses:
        view = borrow_bytes(scope.device, access.extent, access.storage, access.name)
        uses.append(Use(scope.view(view, access.writes), "update" if access.writes else "read"))
    for state in dict.fromkeys(state for it in recordings for state in it.generators):
        extent = state.values.data_ptr(), state.values.nbytes
        view = borrow_bytes(scope.device, extent, state.values, "random state")
        uses.append(Use(scope.view(view, True), "update"))
    return uses


def compile_graph(
    graph: native.Graph,
    steps: Collection[Capture],
    scope: Scope,
    build: Callable[[native.Graph], native.Executable],
    profile: bool,
) -> tuple[native.Executable, StepRuntime]:
    """Compiles once to find what the steps use, and again with that declared in `scope`."""
    owner = StepRuntime(scope)
    for step in steps:
        if isinstance(step, TorchCapture):
            step.resources.is_profiled = profile
    if not all(step.library.warm_up for step in steps if step.placeholder):
        # cuBLAS cannot start up while a capture is open.
        with torch.cuda.device(scope.device._ordinal):
            pin_workspaces(scope.device._ordinal)
    with owner.entered():
        executable = build(graph)
        owner.finish_discovering()
        found: list[tuple[native.Token, list[tuple[native.View, str]]]] = []
        for step in steps:
            if step.placeholder and not (step.library.warm_up or step.uses):
                # Nothing is known of it, so it declares nothing, and is ordered against all steps.
                scope.has_unknown_writes = True
                found.append((step.placeholder, []))
            elif step.placeholder and (state := owner.steps.get(step)):
                if uses := uses_of(scope, state.found.values(), state.first):
                    found.append((step.placeholder, [use.pair for use in uses]))
        if found:
            executable.close()
            executable = build(graph.with_accesses(found))
    owner.finish_compiling()
    return executable, owner
