"""The exceptions, and the user's place in their source."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
# The fields of a `Mistake`, as the native module gives them.
_Facts = tuple[str, list[str], str, str, str, int, str | None]

PACKAGE = os.path.dirname(__file__) + os.sep


@dataclass(frozen=True)
class Mistake:
    """Something wrong with one step, and where that step was written."""

    message: str
    notes: tuple[str, ...]
    help: str
    label: str
    file: str
    line: int
    # What kind of mistake it is. Each of `Executable.warnings` has a code.
    code: str | None = None


class Error(Exception):
    """The base of kerngraph's exceptions. `mistakes` are the steps at fault, if any."""

    mistakes: tuple[Mistake, ...] = ()


class UnavailableError(Error):
    """There is no usable NVIDIA driver, no such GPU, or no NVRTC."""


class CompileError(Error):
    """CUDA C++ does not compile, or this GPU and driver cannot load the code."""


class GraphError(Error):
    """The graph has mistakes."""


class InputError(Error, ValueError):
    """An argument, an array, a parameter's value or a binding was refused."""


class OutOfMemoryError(Error, MemoryError):
    """Device or pinned memory ran out."""


class BusyError(Error):
    """Something is in use by a run, and waiting for it could deadlock."""


class CaptureError(Error):
    """A library's work could not be captured or imported."""


class CancelledError(Error):
    """The run was cancelled or passed its time limit. Its outputs are unspecified."""


class DriverError(Error):
    """A call to the driver failed, or a kernel faulted."""


class FileError(Error, OSError):
    """A file could not be written."""


class GraphWarning(UserWarning):
    """A step is likely not to run as its code suggests. See its `mistakes`."""

    mistakes: tuple[Mistake, ...] = ()


class Refusal(Exception):
    """Raised inside a capture, and reported as a `CaptureError` at `line`, or else the step's."""

    def __init__(self, message: str, help: str, line: tuple[str, int] | None = None) -> None:
        super().__init__(message)
        self.help, self.line = help, line


@dataclass(frozen=True)
class Hazard:
    """Why a step may give a wrong result. The message continues a sentence that names the step."""

    message: str
    help: str
    # Where in the step's function, if that is known.
    line: tuple[str, int] | None = None
    # The result is wrong whenever the step runs more than once.
    is_certain: bool = False

    @staticmethod
    def dropped_result() -> Hazard:
        return Hazard(
            "returns a new array, which is dropped",
            "write the result into an array that you keep, as `x.copy_(result)` or "
            "`x[...] = result` does",
        )

    @staticmethod
    def frozen_state(names: str, line: tuple[str, int] | None = None) -> Hazard:
        return Hazard(
            f"changes {names} in Python, which happens while it is recorded and never in a run",
            "keep such state in an array on the GPU and change that in place, or move the code "
            "out of the step",
            line,
        )


@dataclass(frozen=True)
class Site:
    """A step's label, and the file and line where it was added."""

    label: str
    line: tuple[str, int]

    def _mistake(self, hazard: Hazard) -> Mistake:
        line = hazard.line or self.line
        notes = () if line == self.line else ("the step was added at {}:{}".format(*self.line),)
        return Mistake(f"`{self.label}` {hazard.message}", notes, hazard.help, self.label, *line)

    def error(self, kind: type[Error], hazard: Hazard) -> Error:
        return at_step(kind, self._mistake(hazard))

    def warn(self, hazard: Hazard) -> None:
        warn_of(self._mistake(hazard))


_KINDS: dict[str, type[Error]] = {
    "NoDriver": UnavailableError,
    "NoDevice": UnavailableError,
    "NoCompiler": UnavailableError,
    "Compile": CompileError,
    "Graph": GraphError,
    "InvalidInput": InputError,
    "OutOfMemory": OutOfMemoryError,
    "Busy": BusyError,
    "Capture": CaptureError,
    "Cancelled": CancelledError,
    "Driver": DriverError,
    "Io": FileError,
}

# The library's advice names its Rust API.
_SPELLINGS = {
    "`CaptureOptions::warm_up`": "`warm_up=True`",
    "`CaptureOptions::eager`": "`eager=True`",
    "`CaptureOptions::allow_default_stream`": "`allow_default_stream=True`",
    "`Pageable::Live`": '`pageable="live"`',
    "`Pageable::Snapshot`": '`pageable="snapshot"`',
    "`allow_empty`": "`allow_empty=True`",
    "`on_stream`": "`stream=`",
    "`adopt`": "`adopt=True`",
    "`with_twin`": "`twin=`",
    "`Kernel::with_twin`": "`twin=`",
    "`param_in`": "`param(bounds=)`",
    "`Device::compile`": "`Device.compile`",
}


def caller() -> tuple[str, int]:
    """The file and line of the innermost frame outside this package, PyTorch and `contextlib`."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(PACKAGE)
        or str(frame.f_globals.get("__name__")).partition(".")[0] in ("torch", "contextlib")
    ):
        frame = frame.f_back
    return frame.f_code.co_filename.encode(errors="replace").decode(), frame.f_lineno or 0


def expect(value: object, kind: type[T], what: str) -> T:
    """The value, if it is of this class."""
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def _text(mistake: Mistake) -> str:
    notes = "".join(f"\n   = note: {note}" for note in mistake.notes)
    place = f"{mistake.file}:{mistake.line}"
    return f"{mistake.message}\n  --> {place}{notes}\n   = help: {mistake.help}"


def at_step(kind: type[Error], mistake: Mistake) -> Error:
    """An exception that reads like the library's own."""
    error = kind(_text(mistake))
    error.mistakes = (mistake,)
    return error


def warn_of(mistake: Mistake) -> None:
    warning = GraphWarning(_text(mistake))
    warning.mistakes = (mistake,)
    warnings.warn_explicit(warning, GraphWarning, mistake.file, mistake.line)


def mistakes_of(facts: Sequence[_Facts]) -> list[Mistake]:
    """The library's mistakes, with their advice in this package's terms."""
    return [
        Mistake(message, tuple(notes), _respell(advice), label, file, line, code)
        for message, notes, advice, label, file, line, code in facts
    ]


def translate(
    kind: str,
    text: str,
    facts: Sequence[_Facts],
    cause: BaseException | None,
) -> BaseException:
    """The exception for an error of the library's. The native module calls this."""
    mistakes = mistakes_of(facts)
    if isinstance(cause, Refusal):
        site = Site(mistakes[0].label, (mistakes[0].file, mistakes[0].line))
        refusal = site.error(CaptureError, Hazard(str(cause), cause.help, cause.line))
        refusal.__cause__ = cause.__cause__
        return refusal
    if cause is not None and (kind == "Callback" or not isinstance(cause, Exception)):
        # What `add_note` does, which Python 3.10 lacks.
        where = [f"in kerngraph step `{m.label}`, added at {m.file}:{m.line}" for m in mistakes[:1]]
        vars(cause)["__notes__"] = [*getattr(cause, "__notes__", []), *where]
        return cause
    error = _KINDS.get(kind, Error)(_respell(text))
    error.mistakes = tuple(mistakes)
    if cause is not None:
        error.__cause__ = cause
    return error


def _respell(text: str) -> str:
    for rust, python in _SPELLINGS.items():
        text = text.replace(rust, python)
    return text
