"""Ties a communicator to the executables that use it."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar

from _kerngraph import native

from ._errors import InputError

_Self = TypeVar("_Self", bound="Communicator")

# NCCL's abort returns only when no graph has its work, and someone else may hold one.
_ABORT_SECONDS = 10.0


class _Closable(Protocol):
    def close(self) -> None: ...


class Communicator:
    """The owner of a communicator of NCCL's. Give it to each captured step that uses that.

    NCCL does not let a communicator end while a graph has its work. So `close`, or leaving the
    `with`, first closes the executables that have such a step, and then calls `destroy`.

    If a run with such a step is cancelled, passes its time limit or fails, the ranks may be out of
    step. Then `abort` is called in place of `destroy`, on a thread of its own. An exception that
    leaves the `with` has the same effect.
    """

    def __init__(self, destroy: Callable[[], object], abort: Callable[[], object]) -> None:
        if not (callable(destroy) and callable(abort)):
            raise TypeError("`destroy` and `abort` must be functions that take no arguments")
        has_aborted = self._has_aborted = threading.Event()

        def call_abort() -> None:
            try:
                abort()
            finally:
                has_aborted.set()

        self._native, self._destroy = native.Communicator(call_abort), destroy
        self._tied: weakref.WeakSet[_Closable] = weakref.WeakSet()
        self._is_open = True

    def abort(self) -> None:
        """Cancels the runs that use it, and has its `abort` called. It returns at once."""
        if self._is_open:
            self._native.abort()

    def close(self) -> None:
        """Closes the executables that use it, and then ends it."""
        if not self._is_open:
            return
        with contextlib.ExitStack() as stack:
            stack.callback(self._end)
            for user in list(self._tied):
                stack.callback(user.close)

    def _end(self) -> None:
        self._is_open = False
        if self._native.is_aborted():
            self._has_aborted.wait(_ABORT_SECONDS)
        else:
            self._destroy()

    def _require_usable(self) -> None:
        if not self._is_open or self._native.is_aborted():
            raise InputError(
                f"the communicator has been {'aborted' if self._is_open else 'closed'}: make a new "
                "one on every rank, and build the graph again"
            )

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.abort()
        self.close()
