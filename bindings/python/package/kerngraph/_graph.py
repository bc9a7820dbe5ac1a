"""The graph, and its steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from _kerngraph import native

from ._calls import Call, Function, Scope, Use, host_items, is_container
from ._capture import Capture, Library, choose_framework, parameter_names
from ._communicator import Communicator
from ._device import Device
from ._device_size import DeviceSize
from ._dtypes import dtype_of, natural
from ._errors import InputError, Site, caller, expect
from ._executable import Executable
from ._frameworks import require_torch
from ._kernels import AnyKernel, Sides, describe_launch
from ._regions import Regions
from ._sizes import Param, Size, count, operand
from ._streams import handle_of, wait_for_frameworks
from ._views import Access, Slot, Token, View, elements, host_array, shape_of

Uses = Iterable[Access | Token]
Pageable = Literal["refuse", "snapshot", "live"]

OPTIMIZATIONS = (
    "share_temporaries",
    "guard_branches",
    "unroll_loops",
    "retune",
    "transfer_kernels",
    "parallel",
    "overlap",
    "early_start",
    "hoist_allocations",
    "build_in_parts",
    "recover_ptx",
    "fuse",
)


@dataclass
class Options:
    optimize: bool
    without: list[str]
    profile: bool
    locate_faults: bool
    check_writes: bool
    tune_at_compile: bool = False
    forbid_host_regions: bool = False
    check_captures: bool = False


def _warned(executable: Executable) -> Executable:
    executable._warn()
    return executable


class Graph(Regions):
    """Steps for one device, to be run in the order written.

    Each step declares what it reads and writes, so steps that share nothing may run side by side. A
    step that declares nothing is ordered against all others. `uses=` declares what a step touches
    besides its arguments, and takes `Token`s too. `label=` names it in errors, plans and timings.

    You vouch that a kernel, or a captured function that is not PyTorch's, touches only what it
    declares.
    """

    def __init__(self, device: Device, name: str = "graph") -> None:
        super().__init__(expect(device, Device, "the device"), name)
        # Its captured steps, and those of the graphs that it calls.
        self._captures: dict[Capture, None] = {}

    def param(
        self,
        name: str,
        dtype: Any,
        initial: float | None = None,
        *,
        bounds: tuple[float, float] | None = None,
    ) -> Param:
        """A scalar that can change between runs, or differ between calls.

        It refuses values outside `bounds`, which include both ends. Give those to each parameter on
        which it depends what memory a step touches.
        """
        kind = dtype_of(dtype)
        kind.require_scalar("a parameter")
        first = None if initial is None else kind.number(initial)
        limits = None if bounds is None else tuple(map(kind.number, bounds))
        self._next()
        return Param(self._native.param(name, kind.code, first, limits), name, kind)

    def slot(self, name: str, shape: int | Size | Sequence[int | Size], dtype: Any) -> View:
        """Memory that each `call` of this graph supplies, or else `Executable.bind`."""
        sides, kind = shape_of(shape), dtype_of(dtype)
        self._next()
        slot = View(
            self._native.slot(name, kind.code, count(elements(sides), "the size")), kind, sides
        )
        slot._slot = Slot(slot._native)
        return slot

    def temp(self, name: str, shape: int | Size | Sequence[int | Size], dtype: Any) -> View:
        """Device memory that holds nothing until it is written, and ends with its block."""
        sides, kind = shape_of(shape), dtype_of(dtype)
        self._next()
        return View(
            self._native.temp(name, kind.code, count(elements(sides), "the size")), kind, sides
        )

    def launch(
        self,
        kernel: AnyKernel,
        *args: Any,
        threads: int | Size | DeviceSize | None = None,
        grid: Sides | DeviceSize | None = None,
        block: Sides | None = None,
        cluster: int | Sequence[int] | None = None,
        shared_bytes: int | Size = 0,
        cooperative: bool = False,
        uses: Uses = (),
        label: str | None = None,
    ) -> None:
        """Launches a kernel, on `grid` blocks of `block` threads, or on at least `threads` threads.

        A pointer is `read(x)`, `write(x)` or `update(x)`. An `int`, a `float` or a `Size` takes the
        width that the kernel asks for. A NumPy scalar, a `Param`, `bytes` and a `ctypes.Structure`
        go as they are. See also `Built` and `Probe`.

        The kernel can also be a CuPy `RawKernel`, a numba kernel, or a Triton function or compiled
        kernel. Triton's constants go by position, and its `block` is 32 times `num_warps`.

        With a `DeviceSize`, the kernel must have PTX, and be neither in clusters nor cooperative.
        """
        used, tokens = self._declared(uses)
        launch = describe_launch(
            self._scope,
            kernel,
            args,
            used,
            threads=threads,
            grid=grid,
            block=block,
            cluster=cluster,
            shared_bytes=shared_bytes,
            cooperative=cooperative,
        )
        self._next()
        self._native.launch(launch, (label, [use.pair for use in used], tokens))

    def copy(self, to: Any, source: Any, *, uses: Uses = (), label: str | None = None) -> None:
        """Copies `source` to `to`. They have one type and size, and do not overlap."""
        to, source = self._scope.view(to, writes=True), self._scope.view(source)
        if to.dtype != source.dtype:
            raise InputError(f"a copy cannot convert {source.dtype} to {to.dtype}: use a kernel")
        self._native.copy(to._native, source._native, self._step(label, uses))

    def fill(
        self, to: Any, value: float | Size, *, uses: Uses = (), label: str | None = None
    ) -> None:
        """Sets every element to a number, a `Param` or a `Size`."""
        view = self._scope.view(to, writes=True)
        if not isinstance(value, Size) and view.dtype == "float16":
            view, value = view.cast("uint16"), int(host_array(value, view._dtype).view(np.uint16))
        elif not isinstance(value, Size) and view.dtype == "bfloat16":
            view, value = view.cast("uint16"), view._dtype.half_bits(value)
        elif isinstance(value, (int, float)) and value == 0 and not view._dtype.is_integer:
            if view.dtype not in ("float32", "float64"):
                view, value = view.cast("uint8"), 0
        view._dtype.require_scalar("memory that is filled with anything but 0")
        self._native.fill(view._native, operand(value, view._dtype), self._step(label, uses))

    def host(
        self, function: Function, *args: Access | Param, uses: Uses = (), label: str | None = None
    ) -> None:
        """Calls a function, with a NumPy array for each access and a number for each parameter.

        Change the written arrays in place. They are copies, so one that you keep stays as it was.
        The function runs on the thread that runs the graph, and an exception in it ends the run.
        """
        call = Call(function, host_items(self._scope, args))
        self._native.host(call.declare(self._scope), self._step(label or call.name, uses))

    def emit(
        self, function: Function, values: Any, *, uses: Uses = (), label: str | None = None
    ) -> None:
        """Hands a copy of up to 1 MiB to a function, without the device waiting for it.

        A loop around this step stays on the device. The function is called in order, on the thread
        that waits for the run.
        """
        view = self._scope.view(values)
        call = Call(function, [Use(view, "read")])
        self._native.emit(
            view._native, self._scope.weakly(call), self._step(label or call.name, uses)
        )

    def capture(
        self,
        function: Function,
        *args: Access | Param,
        framework: Literal["torch", "cupy", "numpy", "raw"] | None = None,
        warm_up: bool = True,
        eager: bool = False,
        lane: Token | None = None,
        communicator: Communicator | None = None,
        stream: Any = None,
        allow_empty: bool = False,
        allow_default_stream: bool = False,
        pageable: Pageable = "refuse",
        uses: Uses = (),
        label: str | None = None,
    ) -> None:
        """Records the GPU work of a function: PyTorch or CuPy code, or calls to any CUDA library.

        A PyTorch function needs no declarations: what it reads and writes is found when the graph
        is compiled. It gets an array of `framework` for each access, a container as it is, and a
        number for each parameter. By default the framework is that of the arrays given. With "raw"
        it gets the stream's handle and then a `Pointer` for each access. It writes its results in
        place: what it returns is dropped.

        It is not called at each run. It is recorded once for each set of addresses and values that
        the step meets. With `warm_up` it is first called for real, a PyTorch function three times
        or more, and what those calls write is undone. An `eager` step is not recorded: it is called
        each time it runs.

        Captured steps run one at a time, unless they have different `lane`s. `stream` is one to
        record on. `allow_empty` accepts a function that queues nothing. `pageable` says what to do
        about copies from pageable host memory: refuse them, take a snapshot, or repeat them live.

        A function that calls collectives needs their `communicator`. It is then warmed up only
        before its first recording, so that no rank runs a collective more often than the others.

        During a recording no thread can use the default stream, unless you `allow_default_stream`.
        Then what the function itself gives to that stream is no part of the step.
        """
        used, tokens = self._declared(uses)
        items = []
        for arg, name in zip(args, parameter_names(function, len(args)), strict=True):
            if isinstance(arg, Access) and is_container(arg._target):
                items.append(arg._target)
                used += self._scope.uses(arg, name)
            else:
                items.append(arg if isinstance(arg, Param) else self._scope.use(arg, True))
        library = self._library(lane, pageable)
        library.warm_up, library.eager = bool(warm_up and not eager), bool(eager)
        library.allow_empty = bool(allow_empty)
        library.allow_default_stream = bool(allow_default_stream)
        if stream is not None:
            self._scope.keep(stream)
            library.stream = self._scope.device._native, handle_of(stream)
        device = self._scope.device
        kind: type[Capture] = Capture
        site = Site(label or str(getattr(function, "__name__", type(function).__name__)), caller())
        chosen = choose_framework(device, site.label, items, used, framework)
        if chosen == "torch" and not device.is_reference and not eager:
            require_torch()
            from ._torch.step import TorchCapture

            kind = TorchCapture
        call = kind(device, function, items, used, chosen, library, site)
        if communicator is not None:
            call.communicator = expect(communicator, Communicator, "the communicator")
            library.communicator = communicator._native
        if call.placeholder:
            tokens.append(call.placeholder)
        elif not call.uses:
            self._scope.has_unknown_writes = True
        self._next()
        self._native.capture(call.declare(self._scope), library, (site.label, [], tokens))
        self._add_captures([call])

    def import_graph(
        self,
        graph: int,
        *,
        adopt: bool = False,
        keep: object = None,
        lane: Token | None = None,
        pageable: Pageable = "refuse",
        uses: Uses = (),
        label: str | None = None,
    ) -> None:
        """Runs the work that a `CUgraph` has now. Declare what it touches in `uses`.

        The graph stays yours, unless you give it away with `adopt`, which lets its allocations be
        hoisted. `keep` is whatever owns the memory and kernels that it needs.
        """
        extras, library = self._step(label or "imported graph", uses), self._library(lane, pageable)
        handle = natural(graph, "the graph's handle", 64)
        self._scope.keep(keep)
        self._native.imported(
            self._scope.device._native.import_graph(handle, adopt, library), extras
        )

    def call(
        self, graph: Graph, bindings: Mapping[Any, Any] | None = None, *, label: str | None = None
    ) -> None:
        """Runs the steps that another graph has now, with temporaries of their own.

        `bindings` gives memory to each of its slots, and values to any of its parameters. The other
        parameters stay the executable's.
        """
        steps, slots, params = expect(graph, Graph, "what is called")._finish(), [], []
        for key, value in (bindings or {}).items():
            if isinstance(key, Param):
                params.append((key._native, operand(value, key._dtype)))
            else:
                to = self._scope.binding(key, value)
                slots.append((key._native, to._native))
        self._scope.include(graph._scope)
        self._add_captures(list(graph._captures))
        self._flags.update(graph._flags)
        self._native.call(steps, slots, params, self._step(label, ()))

    def compile(
        self,
        *,
        profile: bool = False,
        locate_faults: bool = False,
        check_writes: bool = False,
        optimize: bool = True,
        without: Iterable[str] = (),
        tune_at_compile: bool = False,
        forbid_host_regions: bool = False,
        check_captures: bool = False,
    ) -> Executable:
        """Checks the graph, and makes it ready to run. A `GraphError` lists all its mistakes.

        `profile` times every step, down to a captured step's kernels. `without` switches
        optimisations off by name, and `optimize=False` all of them. `tune_at_compile` tunes for
        the device now and then keeps the one plan, so that every run is alike.
        `forbid_host_regions` makes a loop or branch that the host would drive a `GraphError`.
        `check_captures` records each CuPy or raw step twice, and warns if the two differ.

        Two options are for debugging, and slow. `locate_faults` waits for each step, so that a
        fault names its step. `check_writes` also stops at the first that changes undeclared memory.
        """
        names = [without] if isinstance(without, str) else list(without)
        for name in set(names).difference(OPTIMIZATIONS):
            raise InputError(f"{name!r} is no optimisation: choose from {', '.join(OPTIMIZATIONS)}")
        steps, device = self._finish(), self._scope.device
        options = Options(optimize, names, profile, locate_faults, check_writes, tune_at_compile)
        options.forbid_host_regions, options.check_captures = forbid_host_regions, check_captures
        communicators = {it.communicator for it in self._captures if it.communicator}
        for communicator in communicators:
            communicator._require_usable()
        for capture in self._captures:
            capture.name_arrays()

        def build(graph: native.Graph) -> native.Executable:
            wait_for_frameworks(device)
            return graph.compile(device._native, options)

        if any(capture.placeholder for capture in self._captures):
            from ._torch.step import compile_graph

            scope = Scope(device)
            scope.include(self._scope)
            built, hooks = compile_graph(steps, self._captures, scope, build, bool(profile))
            executable = Executable(built, scope, hooks)
            self._check_flags(scope)
        else:
            self._check_flags(self._scope)
            executable = Executable(build(steps), self._scope)
        for communicator in communicators:
            communicator._tied.add(executable)
        return _warned(executable)

    def _add_captures(self, captures: list[Capture]) -> None:
        in_branch = any(region.kind in ("if_", "else_", "case") for region in self._open)
        for capture in captures:
            capture.in_branch |= in_branch
            self._captures[capture] = None

    def _declared(self, uses: Uses) -> tuple[list[Use], list[native.Token]]:
        given = list(uses)
        tokens = [use._native for use in given if isinstance(use, Token)]
        accesses = [use for use in given if not isinstance(use, Token)]
        return [use for access in accesses for use in self._scope.uses(access)], tokens

    def _step(self, label: str | None, uses: Uses) -> Any:
        used, tokens = self._declared(uses)
        self._next()
        return label, [use.pair for use in used], tokens

    def _library(self, lane: Token | None, pageable: str) -> Library:
        if pageable not in ("refuse", "snapshot", "live"):
            raise InputError(
                f'`pageable` is {pageable!r}, and must be "refuse", "snapshot" or "live"'
            )
        return Library(None if lane is None else expect(lane, Token, "the lane")._native, pageable)
