"""Executables and their runs."""

from __future__ import annotations

import atexit
import contextlib
import os
import time
import traceback
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from _kerngraph import native

from ._calls import Scope
from ._capture import Capture
from ._dtypes import natural
from ._errors import BusyError, CancelledError, InputError, Mistake, expect, mistakes_of, warn_of
from ._sizes import Param
from ._streams import captured_stream, on_stream, wait_for_frameworks
from ._timing import Benchmark, Profile, Statistics, Timings, timings_of
from ._views import View

T = TypeVar("T")

_LIVE: weakref.WeakSet[Executable] = weakref.WeakSet()
# How long the interpreter's exit waits for a daemon thread to leave its run.
_EXIT_SECONDS = 2.0
_NOTHING = contextlib.nullcontext()


def _seconds(timeout: float | None) -> float | None:
    if timeout is not None and not timeout >= 0:
        raise InputError(f"the time limit is {timeout}: give seconds from 0 on, or None")
    return timeout


class RunHooks(Protocol):
    """What recorded PyTorch steps need around each run."""

    @property
    def draws(self) -> bool: ...
    def running(self, may_record: bool = True) -> contextlib.AbstractContextManager[None]: ...
    def recordings(self) -> list[object]: ...


@dataclass(frozen=True)
class Decision:
    """How a loop, a branch or a captured step runs, and why.

    `form` and `reason` are stable codes, such as "host-driven" and "array-copy".
    `cause` is the label of the step or region inside it that the reason is about.
    """

    form: str
    reason: str
    cause: str | None
    message: str
    label: str
    file: str
    line: int


class Executable:
    """A graph that is ready to run, from `Graph.compile`.

    It holds every array, kernel and function that it uses. Each run follows the one before. One
    thread at a time can use it, but any can `cancel` it.
    """

    def __init__(
        self, executable: native.Executable, scope: Scope, hooks: RunHooks | None = None
    ) -> None:
        self._hooks = hooks
        self._native, self._canceller = executable, executable.canceller()
        self._device, self._kept = scope.device, list(scope.kept.values())
        self._latest: _Flight | None = None
        self._is_open, self._process = True, os.getpid()
        # How many warnings have been issued, and whether the next run may add one.
        self._warned, self._may_warn = 0, True
        _LIVE.add(self)

    def set(self, param: Param, value: float) -> None:
        """Changes a parameter for the runs from now on."""
        self._native.set(expect(param, Param, "what is set")._native, param._dtype.number(value))
        self._may_warn = True

    def bind(self, slot: View, target: Any) -> None:
        """Gives a slot a buffer or an array of its type and size, for the runs from now on."""
        view = Scope(self._device).binding(slot, target)
        self._native.bind(slot._native, view._native)
        self._may_warn = True

    def run(self, *, timeout: float | None = None, stream: Any = None) -> None:
        """Runs it and waits, with the GIL released. Ctrl-C stops it, and so does the `timeout`.

        It follows the work on the current streams of PyTorch and CuPy, or on `stream` if you give
        one. An exception in one of your functions ends the run, and is raised here.
        """
        device, limit = self._device, _seconds(timeout)
        with self._running():
            on_stream(device, stream, lambda it: self._native.run(device._native, it, limit))
        self._after_run()

    def launch(self, *, stream: Any = None) -> Run:
        """Queues a run, as `run` does. Later work on the same streams follows it.

        It returns at once, unless the host has a part in the plan: then when that part is done. If
        recorded PyTorch steps draw random numbers it waits, since only the run knows how many.

        On a stream that is being captured, as inside `torch.cuda.graph`, nothing runs. Its nodes
        join the capture, as with `add_to_graph`, and the result cannot be waited for.
        """
        device = self._device
        if captured := captured_stream(device, stream):
            run = self._embed(lambda: self._native.launch(device._native, captured), False)
            return Run(self, _Flight(run))
        with self._running():
            run = on_stream(device, stream, lambda it: self._native.launch(device._native, it))
            self._latest = _Flight(run)
            if self._hooks and self._hooks.draws:
                self._latest.wait(None)
        self._after_run()
        return Run(self, self._latest)

    def add_to_graph(self, graph: int, dependencies: Iterable[int] = ()) -> int:
        """Adds its nodes to a `CUgraph`, after some of that graph's, and returns the last.

        The plan may have loops and branches, but must need no host. The nodes keep the parameters
        and bindings of now, and the graph keeps what they use alive. You keep its launches from
        overlapping this executable's runs, and other work on its arrays.
        """
        handle = natural(graph, "the graph's handle", 64)
        after = [natural(node, "a node's handle", 64) for node in dependencies]
        return self._embed(lambda: self._native.add_to_graph(handle, after), True)

    def _embed(self, add: Callable[[], T], may_record: bool) -> T:
        if native.is_recording():
            raise InputError(
                "an executable cannot be launched inside a captured function, since what it uses "
                "would not be found: add its graph with `Graph.call`"
            )
        self._refuse_random_numbers()
        kept = [*self._kept, self._hooks]
        self._native.keep_in_next_graph(kept)
        with self._running(may_record):
            added = add()
        # These may have been recorded just now.
        kept += self._hooks.recordings() if self._hooks else []
        kept += [list(capture.held) for capture in self._kept if isinstance(capture, Capture)]
        self._refuse_random_numbers()
        self._after_run()
        return added

    def _refuse_random_numbers(self) -> None:
        if self._hooks and self._hooks.draws:
            raise InputError(
                "the graph draws PyTorch's random numbers, whose state only its own runs hand to "
                "the device: draw them outside the graph"
            )

    def _after_run(self) -> None:
        if self._may_warn:
            self._may_warn = False
            self._warn()

    def _warn(self) -> None:
        for mistake in self.warnings()[self._warned :]:
            self._warned += 1
            warn_of(mistake)

    def _running(self, may_record: bool = True) -> contextlib.AbstractContextManager[None]:
        return self._hooks.running(may_record) if self._hooks else _NOTHING

    def cancel(self) -> None:
        """Stops the runs that have started: each loop at the end of a trip. It returns at once."""
        self._canceller.cancel()

    def plan(self, *, full: bool = False) -> str:
        """How it runs at present, and why. Long lists are shortened unless `full`."""
        return self._native.plan(full)

    def decisions(self) -> list[Decision]:
        """The decisions of its plan, in the order written."""
        return [Decision(*facts) for facts in self._native.decisions()]

    def warnings(self) -> list[Mistake]:
        """The warnings that its plan prints. Each has also been issued as a `GraphWarning`."""
        return mistakes_of(self._native.warnings())

    def dot(self) -> str:
        """The plan as a picture, in Graphviz's dot language."""
        return self._native.dot()

    def timings(self) -> Timings:
        """Waits for its runs, and returns what its `timed` blocks have measured."""
        return timings_of(self._native.timings())

    def profile(self) -> Profile:
        """Waits for its runs, and says where their time went. It needs `profile=True`."""
        return Profile(self._native.profile())

    def reset_timings(self) -> None:
        """Waits for its runs, and forgets what has been measured."""
        self._native.reset_timings()

    def benchmark(self, *, flush_cache: bool = False, limit: float = 2.0) -> Benchmark:
        """Runs it again and again, until its time is steady or `limit` seconds have passed.

        These are real runs, so a graph that uses up its input must also set it. With `flush_cache`
        each finds nothing of the one before in the L2 cache.
        """
        _seconds(limit)
        wait_for_frameworks(self._device)
        with self._running():
            runs, steady, text = self._native.benchmark(flush_cache, limit)
        return Benchmark(Statistics(*runs), steady, text)

    def export(self) -> Exported:
        """Closes it, and returns it as a `CUgraph`. It must need no host or conditional node."""
        self._refuse_random_numbers()
        return Exported(self._native.export(), [*self._kept, self._hooks])

    def close(self) -> None:
        """Waits for its runs, and lets go of all that it holds, as leaving its `with` does.

        It raises the failure of a launched run that nobody has waited for.
        """
        try:
            if self._latest:
                with contextlib.suppress(CancelledError):
                    self._latest.wait(None)
        except BusyError:
            raise
        except BaseException:
            self._release()
            raise
        self._release()

    def _release(self) -> None:
        self._native.close()
        self._is_open, self._kept, self._hooks = False, [], None

    def __enter__(self) -> Executable:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.cancel()
        self.close()

    def __del__(self) -> None:
        # Its runs must end before what `_kept` holds is freed.
        if self._is_open and self._process == os.getpid():
            with contextlib.suppress(BusyError, SystemExit):
                self.close()


class _Flight:
    """What a `Run` shares with its executable. The native run can be waited for once."""

    def __init__(self, run: native.Run) -> None:
        self._run, self._failed = run, False

    @property
    def run(self) -> native.Run:
        if self._failed:
            raise CancelledError("the run has been stopped, and its outputs are unspecified")
        return self._run

    def wait(self, timeout: float | None) -> None:
        try:
            self.run.wait(timeout)
        except BaseException as error:
            self._failed = not isinstance(error, BusyError)
            raise


class Run:
    """A run that has been launched. It keeps its executable alive."""

    def __init__(self, executable: Executable, flight: _Flight) -> None:
        self._executable, self._flight = executable, flight

    def poll(self) -> bool:
        """Whether it has finished. It also calls the functions for what has been emitted so far."""
        return self._flight.run.poll()

    def wait(self, timeout: float | None = None) -> None:
        """Waits for it as `Executable.run` does. Past the `timeout` it is cancelled."""
        self._flight.wait(_seconds(timeout))


class Exported:
    """A `CUgraph`, from `Executable.export`. Keep it while you use that, or a copy of that."""

    def __init__(self, graph: native.Exported, kept: list[object]) -> None:
        self._native, self._kept = graph, kept

    @property
    def handle(self) -> int:
        """The `CUgraph`, which is also a `cudaGraph_t`."""
        return self._native.handle()


@atexit.register
def _shut_down() -> None:
    """Ends every run while its functions can still be called, and its libraries are loaded."""
    native.shut_down()
    for executable in list(_LIVE):
        deadline = time.monotonic() + _EXIT_SECONDS
        while executable._is_open and time.monotonic() < deadline:
            try:
                executable.close()
            except BusyError:
                time.sleep(0.001)
            except Exception:
                traceback.print_exc()


# A forked child would cancel its parent's runs, whose memory it shares.
os.register_at_fork(after_in_child=lambda: atexit.unregister(_shut_down))
