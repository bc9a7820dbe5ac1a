"""A dispatch mode that notes the operators of a call, and the memory that they read and write."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._errors import caller
from .._ranges import Extent
from .._state import SCALARS, extent_of
from .arguments import SafeIndices, host_scalar_at
from .memory import Storage, bytes_of, generator_key, tensors_in
from .operators import Operator, has_subclass, is_view, operator_of
from .undo import Undo

Line = tuple[str, int]

# In a set of sources, the bit that stands for random numbers.
RANDOM = 1


@dataclass(eq=False)
class Touched:
    """A storage that existed before the call, and what the call did to it."""

    storage: Storage
    # The first tensor that was seen of it, and where.
    dtype: torch.dtype
    shape: tuple[int, ...]
    line: Line
    read: set[Extent] = field(default_factory=set)
    written: set[Extent] = field(default_factory=set)


@dataclass(eq=False)
class Made:
    """A storage that the call allocated."""

    storage: weakref.ref[Storage]
    dtype: torch.dtype
    number: int
    # A bit for each earlier storage that its values come from.
    sources: int
    # Its bytes before it was first changed in place, if those were constants; 0 for zeros.
    initial: Tensor | int | None = None
    is_blank: bool = False
    is_changed: bool = False


@dataclass
class Trace:
    """One call. Storages are keyed by identity."""

    operators: list[tuple[Any, ...]] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    touched: dict[int, Touched] = field(default_factory=dict)
    made: dict[int, Made] = field(default_factory=dict)
    # The bit of each touched storage.
    bits: dict[int, int] = field(default_factory=dict)
    generators: dict[int, torch.Generator] = field(default_factory=dict)
    uses_fft: bool = False
    assigns_host_scalar: bool = False
    # Where the host changes a tensor of its own that existed before the call.
    host_write: Line | None = None
    # Where it communicates with other ranks.
    collective: Line | None = None

    def first_difference(self, other: Trace) -> tuple[str, Line] | None:
        """The name and line of the first operator that differs, in kind or in an argument."""
        if self.operators == other.operators:
            return None
        longer = max(self, other, key=lambda it: len(it.operators))
        pairs = enumerate(zip(self.operators, other.operators, strict=False))
        shared = min(len(self.operators), len(other.operators))
        at = next((at for at, (mine, theirs) in pairs if mine != theirs), shared)
        return longer.operators[at][0], longer.lines[at]


class Tracer(SafeIndices):
    """Fills a `Trace`. With an `Undo`, it saves what is about to be written."""

    def __init__(self, device: torch.device, undo: Undo | None) -> None:
        super().__init__()
        self.device, self.undo, self.trace = device, undo, Trace()
        self._is_paused, self._count = False, 0
        self._made_on_host: set[int] = set()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if has_subclass(types):
            return NotImplemented
        if self._is_paused or getattr(func, "namespace", "") in ("profiler", "prim"):
            return func(*args, **kwargs)
        op, line = operator_of(func), caller()
        if "c10d" in getattr(func, "namespace", ""):
            self.trace.collective = line
        self.trace.assigns_host_scalar |= host_scalar_at(op, args) is not None
        # `torch.tensor` makes its result where no mode sees it, and then passes it to this.
        inputs = [] if op.name == "lift_fresh" else self._ours([args, kwargs])
        targets = self._ours(op.targets(args, kwargs))
        for tensor in targets:
            self._before_write(tensor)
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Generator) and value.device.type == self.device.type:
                self.trace.generators[generator_key(value)] = value
                if self.undo:
                    self.undo.before_draw(value)
        described = self._describe([args, kwargs]) if op.name != "lift_fresh" else ()

        result = self.run(func, args, kwargs)

        outputs, sources = self._ours(result), RANDOM if op.is_random else 0
        if not targets and is_view(inputs, outputs):
            return result
        if not (inputs or outputs):
            self._note_host_work(op, args, kwargs, result, line)
        else:
            self.trace.operators.append((op.name, described))
            self.trace.lines.append(line)
            self.trace.uses_fft |= "fft" in op.name or op.name in ("stft", "istft")
        for tensor in () if op.ignores_values else inputs:
            sources |= self._note(tensor, line, 0)
        for tensor in self._ours(op.targets(args, kwargs)):
            self._note(tensor, line, sources, writes=True)
        given = {id(tensor.untyped_storage()) for tensor in inputs}
        for tensor in outputs:
            key = id(tensor.untyped_storage())
            if not (key in given or key in self.trace.made or key in self.trace.touched):
                self._add_made(tensor, op.name, sources)
        return result

    def _note_host_work(
        self, op: Operator, args: Any, kwargs: Any, result: Any, line: Line
    ) -> None:
        def addresses(value: Any) -> set[int]:
            return {it.untyped_storage().data_ptr() for it in tensors_in(value) if it.numel()}

        given = set() if op.name == "lift_fresh" else addresses([args, kwargs])
        self._made_on_host |= addresses(result) - given
        if addresses(op.targets(args, kwargs)) - self._made_on_host:
            self.trace.host_write = line

    def _ours(self, value: Any) -> list[Tensor]:
        return [it for it in tensors_in(value) if it.device == self.device and it.numel()]

    def _add_made(self, tensor: Tensor, maker: str, sources: int) -> None:
        storage, table = tensor.untyped_storage(), weakref.ref(self.trace)
        key, self._count = id(storage), self._count + 1

        def forget(_: object) -> None:
            if trace := table():
                trace.made.pop(key, None)

        made = Made(weakref.ref(storage, forget), tensor.dtype, self._count, sources)
        made.initial, made.is_blank = 0 if "zeros" in maker else None, "empty" in maker
        self.trace.made[key] = made

    def _before_write(self, tensor: Tensor) -> None:
        made = self.trace.made.get(id(tensor.untyped_storage()))
        if self.undo is None:
            return
        if made is None:
            self.undo.before_write(tensor)
        elif made.is_blank:
            made.is_blank = False
        elif not made.is_changed:
            made.is_changed = True
            if made.initial is None and not made.sources:
                made.initial = self.undo.copy_of(bytes_of(tensor.untyped_storage()))

    def _note(self, tensor: Tensor, line: Line, sources: int, writes: bool = False) -> int:
        """Notes an access, and returns the sources of the tensor's values."""
        storage, trace = tensor.untyped_storage(), self.trace
        if made := trace.made.get(id(storage)):
            made.sources |= sources
            return made.sources
        touched = trace.touched.get(id(storage))
        if touched is None:
            touched = Touched(storage, tensor.dtype, tuple(tensor.shape), line)
            trace.touched[id(storage)] = touched
            trace.bits[id(storage)] = RANDOM << len(trace.touched)
        if writes and not touched.written:
            touched.line = line
        (touched.written if writes else touched.read).add(extent_of(tensor))
        return trace.bits[id(storage)]

    def _describe(self, value: Any) -> Any:
        """What a recording would freeze of an argument."""
        if isinstance(value, (list, tuple)):
            return tuple(map(self._describe, value))
        if isinstance(value, dict):
            return tuple((name, self._describe(item)) for name, item in value.items())
        if isinstance(value, (*SCALARS, torch.dtype)):
            return repr(value)
        parts = []
        for tensor in tensors_in(value):
            if tensor.device != self.device and tensor.is_cpu and not tensor.is_pinned():
                parts.append(repr(tensor.tolist()) if tensor.numel() <= 64 else None)
                continue
            made = self.trace.made.get(id(tensor.untyped_storage()))
            where = (made.number, tensor.storage_offset()) if made else tensor.data_ptr()
            parts.append((where, tensor.dtype, tuple(tensor.shape), tensor.stride()))
        return tuple(parts)
