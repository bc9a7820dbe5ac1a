"""The half of `Graph` that has the `with` blocks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from _kerngraph import native

from ._calls import Choice, HostDecision, Scope, Test, host_items
from ._device_size import DeviceSize
from ._dtypes import DTYPES, natural
from ._errors import GraphError, InputError, Mistake, Site, at_step, caller
from ._frameworks import supported_torch
from ._handle import DeviceHandle
from ._ranges import AddressSet
from ._sizes import Size, count
from ._streams import active_torch
from ._views import Buffer, Condition, View

Block = AbstractContextManager[None]

_MOST_CASES = 1024


@dataclass
class Loop:
    condition: native.Condition | None
    test_last: bool
    max_trips: int | native.Size | None
    expect_trips: int | None
    rings: list[list[native.View]]
    count_into: native.View | None
    hit_limit_into: native.View | None
    device_trips: native.DeviceSize | None = None


@dataclass(eq=False)
class _Region:
    graph: Regions
    kind: str
    begin: Callable[[], None]
    where: tuple[str, int]
    last_case: int = -1
    watching: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> None:
        if self.graph._unentered is not self:
            raise GraphError(f"the result of `{self.kind}` goes straight into one `with`")
        self.graph._unentered = None
        self.graph._native.at(*self.where)
        self.begin()
        self.graph._open.append(self)
        if len(self.graph._open) == 1:
            self._watch_for_tensor_code(sys._getframe(1))

    def _watch_for_tensor_code(self, frame: FrameType) -> None:
        device, torch = self.graph._scope.device, supported_torch()
        if torch and (device.is_reference or active_torch()):
            from ._torch.modes import BlockWatcher

            place = torch.device("cpu" if device.is_reference else "cuda", device._ordinal)
            self.watching.enter_context(BlockWatcher(Site(self.kind, self.where), place, frame))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        graph = self.graph
        self.watching.close()
        graph._close_if()
        graph._open.pop()
        if self.kind == "if_":
            graph._may_take_else = True
        elif self.kind != "case":
            graph._native.end()

    def mistake(self, message: str, help: str) -> Exception:
        return at_step(GraphError, Mistake(message, (), help, self.kind, *self.where))


class Regions:
    def __init__(self, device: DeviceHandle, name: str) -> None:
        self._scope = Scope(device)
        self._native = native.Graph(name, *caller())
        self._open: list[_Region] = []
        self._unentered: _Region | None = None
        # An `if_` block has ended, and its region stays open in case `else_` comes next.
        self._may_take_else = False
        # By its address, where each boolean array decides a region.
        self._flags: dict[int, tuple[str, int]] = {}

    def if_(self, condition: Any, *, label: str | None = None) -> Block:
        """Runs the block's steps if the condition holds.

        A condition is one integer or boolean element, which holds if it is not zero; a comparison
        such as `view > 0`; or `on_host(...)`. See `Condition` for how to join them.
        """
        test = self._condition(condition)
        return self._region("if_", lambda: self._native.begin_if(test, (label, [], [])))

    def else_(self) -> Block:
        """Runs the block's steps if the `if_` block right before it did not run."""
        if not self._may_take_else:
            raise GraphError("`else_` must come right after the block of an `if_`")
        self._may_take_else = False
        return self._region("else_", self._native.next_arm)

    def switch(self, selector: Any, *, label: str | None = None) -> Block:
        """Runs the `case` block whose number is in an integer element, or from `on_host(...)`.

        If there is no such case, nothing runs.
        """
        graph, extras = self._native, (label, [], [])  # type: ignore[var-annotated]
        if isinstance(selector, HostDecision):
            call = Choice(selector._function, host_items(self._scope, selector._args))
            declared = call.declare(self._scope)
            return self._region(
                "switch", lambda: graph.begin_host_switch(call.name, declared, extras)
            )
        element = self._integer(selector)._native
        return self._region("switch", lambda: graph.begin_switch(element, extras))

    def case(self, number: int) -> Block:
        """One case, directly inside a `switch` block. The numbers rise, and are below 1,024."""
        switch = self._open[-1] if self._open else None
        if switch is None or switch.kind != "switch":
            raise GraphError("`case` must be directly inside the block of a `switch`")
        if natural(number, "the case") >= _MOST_CASES:
            raise InputError(
                f"case {number} is too large: the cases of a switch are numbered from 0 to "
                f"{_MOST_CASES - 1}, so map the selector to that range, or nest two switches"
            )
        if number <= switch.last_case:
            raise InputError(
                f"case {number} comes after case {switch.last_case}: "
                "write each case once, in rising order"
            )

        def begin() -> None:
            for _ in range(max(switch.last_case, 0), number):
                self._native.next_arm()
            switch.last_case = number

        return self._region("case", begin)

    def repeat(
        self,
        trips: int | Size | DeviceSize,
        *,
        rotate: Sequence[Any] = (),
        count_into: Any = None,
        label: str | None = None,
    ) -> Block:
        """Runs the block's steps this many times. The options are those of `while_`."""
        limit = trips if isinstance(trips, DeviceSize) else count(trips, "the number of trips")
        return self._loop("repeat", None, limit, None, rotate, count_into, None, label)

    def while_(
        self,
        condition: Any,
        *,
        test_first: bool = True,
        max_trips: int | Size | None = None,
        expect_trips: int | None = None,
        rotate: Sequence[Any] = (),
        count_into: Any = None,
        hit_limit_into: Any = None,
        label: str | None = None,
    ) -> Block:
        """Runs the block's steps for as long as the condition holds: see `if_`.

        With `test_first=False` it is a do-while: the first trip is not tested. `max_trips` ends it
        with no error, and `expect_trips` tunes it until runs have shown their count.

        After each trip, each buffer in `rotate` holds what the next one held, with no copy; a list
        of such lists makes several rotations. When it ends, it writes the number of trips to the
        64-bit `count_into`, and to the 32-bit `hit_limit_into` whether `max_trips` ended it.
        """
        limit = None if max_trips is None else count(max_trips, "`max_trips`")
        expected = None if expect_trips is None else natural(expect_trips, "`expect_trips`")
        kind, test = "while_" if test_first else "do-while", self._condition(condition)
        return self._loop(kind, test, limit, expected, rotate, count_into, hit_limit_into, label)

    def break_(self) -> None:
        """Ends the innermost loop, and skips the rest of its trip. Put it in a branch.

        That trip is counted, and the loop's buffers rotate once more.
        """
        self._next()
        self._native.break_()

    def timed(self, label: str) -> Block:
        """Times the block's steps on the device whenever they run: see `Executable.timings`."""
        return self._region("timed", lambda: self._native.begin_timed((label, [], [])))

    def trip_index(self) -> View:
        """The index of the innermost loop's current trip, from 0: one int64 that steps can read."""
        self._next()
        return View(self._native.trip_index(), DTYPES["int64"], (1,))

    def _loop(
        self,
        kind: str,
        test: native.Condition | None,
        limit: int | native.Size | DeviceSize | None,
        expected: int | None,
        rotate: Sequence[Any],
        count_into: Any,
        hit_limit_into: Any,
        label: str | None,
    ) -> Block:
        if not isinstance(rotate, (list, tuple)):
            raise TypeError("`rotate` must be a list of the buffers that take each other's place")
        rings = rotate if all(isinstance(ring, (list, tuple)) for ring in rotate) else [rotate]
        counter = self._output(count_into, "count_into", 64)
        flag = self._output(hit_limit_into, "hit_limit_into", 32)
        views = [self._ring(ring) for ring in rings]
        loop = Loop(test, kind == "do-while", None, expected, views, counter, flag)
        if isinstance(limit, DeviceSize):
            loop.device_trips = limit._resolve(self._scope)
        else:
            loop.max_trips = limit
        return self._region(kind, lambda: self._native.begin_loop(loop, (label, [], [])))

    def _ring(self, ring: Iterable[Any]) -> list[native.View]:
        views = [self._scope.view(member, writes=True) for member in ring]
        if len({view.dtype for view in views}) > 1:
            raise InputError(f"buffers that rotate must have one type, unlike {views}")
        self._scope.rotating.update(
            (it.address, it.nbytes) for it in views if isinstance(it, Buffer)
        )
        return [view._native for view in views]

    def _output(self, target: Any, what: str, bits: int) -> native.View | None:
        if target is None:
            return None
        view = self._scope.view(target, writes=True)
        if view.dtype not in (f"int{bits}", f"uint{bits}"):
            raise InputError(
                f"`{what}` is of type {view.dtype}, and must be int{bits} or uint{bits}"
            )
        return view._native

    def _condition(self, condition: Any) -> native.Condition:
        if isinstance(condition, HostDecision):
            call = Test(condition._function, host_items(self._scope, condition._args))
            return native.Condition.host(call.name, call.declare(self._scope))
        if not isinstance(condition, Condition):
            condition = self._integer(condition) != 0
        if isinstance(condition._test, native.Condition):
            return condition._test
        operator, *parts = condition._test
        first, *rest = map(self._condition, parts)
        return first.join(rest[0], operator == "|") if rest else first.negated()

    def _integer(self, element: Any) -> View:
        view = self._scope.view(element)
        if not view._dtype.is_integer:
            raise InputError(
                f"a {view.dtype} element cannot decide a region: use an integer, or compare "
                "it, as in `device.view(x) > 0`"
            )
        if view is not element and isinstance(view, Buffer) and view.dtype == "bool":
            self._flags[view.address] = caller()
        return view

    def _region(self, kind: str, begin: Callable[[], None]) -> Block:
        self._next(is_case=kind == "case")
        self._unentered = _Region(self, kind, begin, caller())
        return self._unentered

    def _close_if(self) -> None:
        if self._may_take_else:
            self._may_take_else = False
            self._native.end()

    def _settle(self) -> None:
        if self._unentered:
            raise self._unentered.mistake(
                f"`{self._unentered.kind}` was called with no `with`, so it holds no step",
                "write `with g.…(…):`, and the steps under it",
            )
        self._close_if()

    def _next(self, is_case: bool = False) -> None:
        """Makes ready for a step, a region or a declaration at the caller's line."""
        self._settle()
        if self._open and self._open[-1].kind == "switch" and not is_case:
            raise GraphError("a `switch` block holds only `case` blocks: put this inside one")
        self._native.at(*caller())

    def _finish(self) -> native.Graph:
        """The graph as it is now, to be compiled or called."""
        self._settle()
        if self._open:
            raise self._open[-1].mistake(
                "the graph is used before this block has ended", "move that use after the block"
            )
        return self._native.snapshot()

    def _check_flags(self, scope: Scope) -> None:
        """`tensor > 0` is a new array that never changes, and a loop on it would never end."""
        written = AddressSet(scope.written)
        for address, where in self._flags.items():
            if not (scope.has_unknown_writes or written.covers(address)):
                message = "no step declares that it writes this condition, so it cannot change"
                advice = (
                    "`array > 0` is worked out once: write `device.view(array) > 0`. For a flag "
                    "that you set between runs, pass `device.view(flag)`"
                )
                raise at_step(GraphError, Mistake(message, (), advice, "condition", *where))
