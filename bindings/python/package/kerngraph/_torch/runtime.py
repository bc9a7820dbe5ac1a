"""What one executable knows of its PyTorch steps, and does before and after each run."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._calls import Scope
from .._errors import BusyError, CaptureError, Hazard, Refusal, Site
from .._ranges import AddressSet, Extent
from .._state import display, listed
from .._views import Memory
from .generators import DeviceState
from .recording import Access, Recording

_LOCAL = threading.local()
_ONE_TENSOR = "write into one tensor, with `copy_`"


@dataclass(eq=False)
class StepState:
    """What a `StepRuntime` knows of one step."""

    site: Site
    # While the graph is compiled, the recording for each set of addresses and values.
    reusable: dict[Any, Recording] = field(default_factory=dict)
    # The recordings that `compile` made, and the latest one after them.
    first: list[Recording] = field(default_factory=list)
    latest: Recording | None = None
    # The first set of addresses and values that the present plan has met.
    first_key: Any = None
    # What the step uses and did not declare itself.
    found: dict[tuple[Extent, bool], Access] = field(default_factory=dict)


class StepRuntime:
    def __init__(self, scope: Scope, checks: bool = True) -> None:
        """Without `checks`, the owner asks the recordings for changes itself before each run."""
        self._checks, self._in_use = checks, threading.Lock()
        self.steps: dict[object, StepState] = {}
        self.generators: dict[DeviceState, None] = {}
        # It is so until the graph has been given the accesses that its steps were found to make.
        self._is_discovering = True
        self._is_compiled = False
        # False while the executable is being launched on a stream that is being captured.
        self.may_record = True
        memory = [it.buffer.extent() for it in scope.kept.values() if isinstance(it, Memory)]
        self._used, self._written = AddressSet(memory), AddressSet(scope.written)
        self._rotating = AddressSet(scope.rotating)
        self._uploaded: list[DeviceState] | None = None
        self._warned: set[tuple[Site, str]] = set()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Makes it the runtime of the steps that the library calls on this thread."""
        outer, _LOCAL.runtime = current(), self
        try:
            yield
        finally:
            _LOCAL.runtime = outer

    def warn(self, site: Site, hazard: Hazard) -> None:
        if (site, hazard.help) not in self._warned:
            site.warn(hazard)
            self._warned.add((site, hazard.help))

    def add(self, step: StepState, key: Any, recording: Recording, found: list[Access]) -> None:
        """Takes a new recording, with the accesses that its step does not declare."""
        for access in found:
            self._admit(step, access)
        for hazard in recording.hazards:
            self.warn(step.site, hazard)
        step.latest = recording
        if not self._is_compiled:
            step.reusable[key] = recording
            step.first.append(recording)
        for state in recording.generators:
            self.generators[state] = None
            if self._uploaded is not None and state not in self._uploaded:
                self._upload(state)

    def _admit(self, step: StepState, access: Access) -> None:
        key = access.extent, access.writes
        if self._rotating.overlaps(*access.extent) and not access.is_assumed:
            message = f"uses {access.description} by its own name, though that buffer rotates"
            advice = "pass it as an argument, and use what the function gets"
            self.warn(step.site, Hazard(message, advice, access.line))
        if self._is_discovering:
            step.found[key] = access
        elif key in step.found:
            pass
        elif (self._used if access.writes else self._written).overlaps(*access.extent):
            verb, mode = ("changes", "update") if access.writes else ("reads", "read")
            hazard = Hazard(
                f"{verb} {access.description}, which other steps use, and that was found only "
                "after the graph had been planned",
                f"declare it as `uses=[kg.{mode}(tensor)]`",
                access.line,
            )
            if access.writes and not access.is_assumed:
                raise Refusal(hazard.message, hazard.help, hazard.line)
            self.warn(step.site, hazard)

    def note_use(self, step: StepState, key: Any, recording: Recording, in_branch: bool) -> None:
        """An attribute refers to the result of one recording, whether or not that has run."""
        step.first_key = step.first_key or key
        paths = [f"`{display(path)}`" for path in recording.outputs if not path.endswith(".grad")]
        if paths and (in_branch or key != step.first_key):
            why = "is in a branch" if in_branch else "is recorded for several sets of arguments"
            message = (
                f"assigns a new tensor to {listed(paths)}, and {why}, so that holds the result of "
                "the latest recording even if it has not run"
            )
            self.warn(step.site, Hazard(message, _ONE_TENSOR))

    def finish_discovering(self) -> None:
        self._is_discovering = False
        for step in self.steps.values():
            step.first_key = None
            if step.latest and (changes := step.latest.take_changes()):
                message = (
                    f"uses {listed(changes)}, which a later step replaces in Python, and it keeps "
                    "to the old value at each trip and run"
                )
                self.warn(step.site, Hazard(message, _ONE_TENSOR))

    def finish_compiling(self) -> None:
        self._is_compiled = True
        assigned: dict[tuple[int, int], StepState] = {}
        for step in self.steps.values():
            step.reusable.clear()
            for path, place in step.latest.outputs.items() if step.latest else ():
                other = assigned.setdefault((id(place.holder), id(place.key)), step)
                if other is not step and not path.endswith(".grad"):
                    message = (
                        f"assigns a new tensor to `{display(path)}`, and so does "
                        f"`{other.site.label}`, so it holds this step's result whichever ran last"
                    )
                    self.warn(step.site, Hazard(message, _ONE_TENSOR))

    def recordings(self) -> list[object]:
        """The latest recording of each step, which a later one would replace."""
        return [step.latest for step in self.steps.values()]

    @property
    def draws(self) -> bool:
        """Whether a run draws random numbers, so that the host must wait for its end."""
        return bool(self.generators)

    @contextlib.contextmanager
    def running(self, may_record: bool = True) -> Iterator[None]:
        """Surrounds runs. If they draw, they must have ended when the block does."""
        if not self._in_use.acquire(blocking=False):
            raise BusyError(
                "the executable is in use, by another thread or by the call that this one is "
                "inside: let that call return first"
            )
        self.may_record = may_record
        try:
            for step in self.steps.values() if self._checks else ():
                self._check(step)
            with self.entered(), self._drawing():
                yield
        finally:
            self.may_record = True
            self._in_use.release()
        for step in self.steps.values():
            if step.latest:
                step.latest.publish_outputs()

    def _check(self, step: StepState) -> None:
        if step.latest is None:
            return
        if step.latest.has_lost_plans():
            message = "needs an FFT plan that PyTorch may have destroyed since it was recorded"
            advice = (
                "compile the graph again, and do not clear or fill up "
                "`torch.backends.cuda.cufft_plan_cache` while you use it"
            )
            raise step.site.error(CaptureError, Hazard(message, advice))
        if changes := step.latest.take_changes():
            message = f"was recorded before {listed(changes)} changed, and runs as it did then"
            advice = (
                "change tensors in place, with `copy_` or `load_state_dict` without `assign`; "
                "keep numbers that change in tensors on the GPU; or compile the graph again"
            )
            step.site.warn(Hazard(message, advice))

    def _upload(self, state: DeviceState) -> None:
        assert self._uploaded is not None
        state.lock.acquire()
        self._uploaded.append(state)
        state.upload()

    @contextlib.contextmanager
    def _drawing(self) -> Iterator[None]:
        """Keeps the generators' states on the device during the block."""
        uploaded = self._uploaded = []
        try:
            for state in sorted(self.generators, key=id):
                self._upload(state)
            try:
                yield
            except BaseException:
                # After a fault on the device, the run's own error says more.
                with contextlib.suppress(RuntimeError):
                    self._download()
                raise
            self._download()
        finally:
            self._uploaded = None
            for state in uploaded:
                state.lock.release()

    def _download(self) -> None:
        if not all([state.download() for state in self._uploaded or ()]):
            message = (
                "draws from a generator that the host used or seeded during the run, so some "
                "random numbers may have been drawn twice"
            )
            advice = "give host steps and other threads a `torch.Generator` of their own"
            for step in self.steps.values():
                if step.latest and step.latest.generators:
                    self.warn(step.site, Hazard(message, advice))

    @contextlib.contextmanager
    def drawing_on_host(self) -> Iterator[None]:
        """Surrounds an eager step, on its stream, so that it draws where the run has got to."""
        self._download()
        try:
            yield
        finally:
            for state in self._uploaded or ():
                state.upload()


def current() -> StepRuntime | None:
    runtime: StepRuntime | None = getattr(_LOCAL, "runtime", None)
    return runtime
