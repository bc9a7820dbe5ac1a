"""A recorded function: its work, the memory that it uses, and the Python state that it froze."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import _audit
from .._ranges import AddressSet, Extent
from .._state import SCALARS, Change, Guard, Place, Snapshot, extent_of, is_array, is_tensor
from . import driver
from .arguments import ScalarsOnDevice
from .memory import Reached, Storage, bytes_of, tensors_in, whole
from .pointers import KernelPointers
from .record import Recorder, Resources, segments_of
from .warm_up import Findings, Subject, describe, generators_of


@dataclass(eq=False)
class Access:
    """Memory that a recording was found to use."""

    storage: Storage
    extent: Extent
    writes: bool
    name: str | None
    description: str
    line: tuple[str, int] | None = None
    # Whether it is only assumed to be written, because an unknown kernel has its address.
    is_assumed: bool = False
    # Whether the warm-up showed such a kernel to change it.
    has_changed: bool = False


def _hull(extents: Collection[Extent]) -> Extent:
    start = min(start for start, _ in extents)
    return start, max(start + nbytes for start, nbytes in extents) - start


@contextlib.contextmanager
def _fused_optimizers_capturable(objects: list[Any]) -> Iterator[None]:
    """A fused optimizer does the same work with this flag, and refuses a capture without it."""
    groups = [
        group
        for it in objects
        if issubclass(type(it), torch.optim.Optimizer)
        for group in it.param_groups
        if group.get("fused") and group.get("capturable") is False
    ]
    for group in groups:
        group["capturable"] = True
    try:
        yield
    finally:
        for group in groups:
            group["capturable"] = False


class Recording:
    """Records a subject on a stream that is PyTorch's current one, and is not being captured.

    `unwatched` has the identities of containers whose contents the caller checks itself.
    """

    def __init__(
        self,
        subject: Subject,
        findings: Findings,
        resources: Resources,
        stream: int,
        unwatched: Collection[int] = (),
    ) -> None:
        device, self.resources, self.hazards = subject.device, resources, list(findings.hazards)
        objects = _audit.reachable(list(subject.roots.values()))
        with driver.relaxed():
            before = subject.snapshot(findings.names)
            for generator in [*generators_of(before, device), *findings.trace.generators.values()]:
                resources.stand_ins.add(generator)
        scalars = ScalarsOnDevice if findings.trace.assigns_host_scalar else contextlib.nullcontext
        with _audit.no_host_randomness(objects), _fused_optimizers_capturable(objects), scalars():
            self.parts = Recorder(resources, stream, subject.notes).record(subject.call)
        self.segments = list(segments_of(self.parts))
        self.generators = list({it.state: None for part in self.segments for it in part.draws})
        self.held = _audit.device_memory(objects) + _audit.cupy_plans()
        # PyTorch destroys a plan that leaves its cache, and offers no way to hold one.
        self._plans = torch.backends.cuda.cufft_plan_cache[device.index]
        self._plan_count = self._plans.size if findings.trace.uses_fft else None
        with driver.relaxed():
            after = subject.snapshot(findings.names)
            self.outputs = _outputs(before, after)
            written = _fill_outputs(before, after, device)
            pointers = KernelPointers(self.segments)
            self.accesses = _accesses(findings, Reached(after, device), written, pointers)
            known = [it.storage for it in self.accesses]
            known += [it.untyped_storage() for it in subject.declared]
            if findings.is_warmed_up:
                self.hazards += pointers.unknown_tensors(AddressSet(map(whole, known)), device)
            self._guard = self._watch(after, device, unwatched)
            torch.cuda.current_stream().synchronize()

    def _watch(self, state: Snapshot, device: torch.device, unwatched: Collection[int]) -> Guard:
        used = AddressSet(it.extent for it in self.accesses)
        written = AddressSet(it.extent for it in self.accesses if it.writes)
        inside = tuple(path + mark for path in self.outputs for mark in ".[")

        def watches(path: str, holder: Any, value: Any) -> bool:
            if id(holder) in unwatched or path in self.outputs or path.startswith(inside):
                return False
            if is_tensor(value) and value.device == device:
                return any(used.overlaps(*whole(it.untyped_storage())) for it in tensors_in(value))
            if is_tensor(holder) and value is None:
                # A gradient that appears matters only to a step that trains this tensor.
                return any(written.overlaps(*extent_of(it)) for it in tensors_in(holder))
            return True

        return Guard(state, watches)

    def take_changes(self) -> list[Change]:
        """The Python state that has changed since it was recorded, or since the last call."""
        return self._guard.take_changes()

    def has_lost_plans(self) -> bool:
        """Whether PyTorch may have destroyed an FFT plan that its kernels need."""
        if self._plan_count is None:
            return False
        return bool(not self._plan_count <= self._plans.size < self._plans.max_size)

    def publish_outputs(self) -> None:
        """Makes the attributes that the function assigns refer to this recording's tensors."""
        for place in self.outputs.values():
            place.restore()


def _accesses(
    findings: Findings, reached: Reached, outputs: list[Storage], pointers: KernelPointers
) -> list[Access]:
    accesses, touched = [], findings.trace.touched

    def add(storage: Storage, extent: Extent, writes: bool, is_assumed: bool = False) -> None:
        seen = touched.get(id(storage))
        names = reached.name(storage), describe(storage, reached, seen)
        accesses.append(
            Access(storage, extent, writes, *names, seen.line if seen else None, is_assumed)
        )

    for it in touched.values():
        if it.written:
            add(it.storage, _hull(it.written), True)
        if it.read and not (it.written and AddressSet([_hull(it.written)]).covers(*_hull(it.read))):
            add(it.storage, _hull(it.read), False)
    # The same bytes can be in several storages, of which an operator wrote only one.
    explained = AddressSet(it.extent for it in accesses if it.writes)
    for storage in {id(it): it for it in [*findings.changed, *outputs]}.values():
        if not explained.overlaps(*whole(storage)):
            add(storage, whole(storage), True, is_assumed=True)
            accesses[-1].has_changed = True
    explained = AddressSet(it.extent for it in accesses if it.writes)
    for storage in pointers.storages(reached):
        if not explained.covers(*whole(storage)):
            add(storage, whole(storage), True, is_assumed=True)
    return accesses


def _outputs(before: Snapshot, after: Snapshot) -> dict[str, Place]:
    """The places to which the recorded call has assigned a new tensor or container."""
    return {
        path: place
        for path, place in after.places.items()
        if (old := before.places.get(path)) is not None
        and old.holder is place.holder
        and old.value is not place.value
        and not issubclass(type(place.value), SCALARS)
    }


def _fill_outputs(before: Snapshot, after: Snapshot, device: torch.device) -> list[Storage]:
    """Gives each new tensor the warm-up's values, since a later step's warm-up may read it."""
    known, outputs = Reached(before, device), []
    for change in before.changes_to(after):
        if not (is_array(change.old) and is_array(change.new)):
            continue
        for old, new in zip(tensors_in(change.old), tensors_in(change.new), strict=False):
            source, target = old.untyped_storage(), new.untyped_storage()
            if new.device == device and target.nbytes() and id(target) not in known.storages:
                outputs.append(target)
                if source.nbytes() == target.nbytes():
                    bytes_of(target).copy_(bytes_of(source))
    return outputs
