"""Timings, profiles and benchmarks. Times are seconds."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from _kerngraph import native


@dataclass(frozen=True)
class Statistics:
    """Samples of a time, or of a loop's trips. With none, every figure is zero.

    `recent` has the last few thousand samples, oldest first, and `median` is of those.
    """

    label: str
    count: int
    total: float
    least: float
    median: float
    most: float
    recent: Sequence[float] = field(repr=False)

    @property
    def min(self) -> float:
        """The smallest of all samples: the same as `least`."""
        return self.least

    @property
    def max(self) -> float:
        """The largest of all samples: the same as `most`."""
        return self.most


@dataclass(frozen=True)
class Timings:
    """The times of the `timed` blocks and the trips of the loops, by label. It prints as a table.

    Loops with no label are "loop 1", "loop 2" and so on. A sample can be off by `resolution`.
    """

    regions: Mapping[str, Statistics]
    loops: Mapping[str, Statistics]
    resolution: float
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def timings_of(facts: tuple[list[Any], list[Any], float, str]) -> Timings:
    regions, loops = ({row[0]: Statistics(*row) for row in rows} for rows in facts[:2])
    return Timings(regions, loops, *facts[2:])


@dataclass(frozen=True)
class Benchmark:
    """The times of whole runs by the host's clock, and whether they became steady."""

    runs: Statistics
    is_steady: bool
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class StepProfile:
    """One step, or one kernel of a captured step. `share` is its part of the runs' time."""

    time: Statistics
    path: str
    file: str
    line: int
    share: float
    is_critical: bool


class Profile:
    """Where the time of an executable's runs went. It prints as a table of the slowest steps.

    `steps` has the slowest first. `critical_path`, `lost_to_launches`, `lost_to_host_steps` and
    `launch_time` are for the mean run. `compile_time` and `instantiate_time` are spent once, and
    `pays_after` estimates the runs that make up for them, against launches on a stream.
    """

    def __init__(self, profile: native.Profile) -> None:
        self._native = profile
        self.runs = Statistics(*profile.runs())
        self.steps = [StepProfile(Statistics(*row[0]), *row[1:]) for row in profile.steps()]
        self.timings = timings_of(profile.timings())
        times, self.pays_after = profile.summary()
        self.critical_path, self.lost_to_launches, self.lost_to_host_steps = times[:3]
        self.compile_time, self.instantiate_time, self.launch_time = times[3:]

    def trace(self) -> str:
        """A trace for Perfetto, as JSON."""
        return self._native.trace()

    def html(self) -> str:
        """One page with the graph, the timeline and the table. It loads nothing from anywhere."""
        return self._native.html()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `report.html`, `trace.json`, `plan.dot` and `profile.txt` to a folder."""
        self._native.save(folder)

    def __str__(self) -> str:
        return self._native.table()
