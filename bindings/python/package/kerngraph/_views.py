"""How steps name memory, and say what they do to it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from _kerngraph import native

from ._dtypes import DType, dtype_of, natural
from ._errors import Hazard, InputError, Site, caller
from ._handle import DeviceHandle
from ._sizes import Size, count, operand
from ._streams import wait_for_frameworks

Shape = tuple[Any, ...]


@dataclass(eq=False)
class Memory:
    """An allocation of ours, or another library's array."""

    device: DeviceHandle
    buffer: native.Buffer
    # The array that it was borrowed from, and that array's framework.
    source: object = None
    framework: str | None = None
    read_only: bool = False
    # Other libraries have been given its address.
    lent: bool = False
    # Its library takes it never to change, though it does not mark it as read-only.
    immutable: bool = False


@dataclass(eq=False)
class Slot:
    """What is known of a slot while its graph is written."""

    whole: native.View
    written: bool = False


class Condition:
    """A comparison of one element, such as `residual > tolerance`, for a loop or a branch.

    `&` and `|` join it with anything else that can be a condition, and `~` gives its opposite. Both
    sides are always worked out. As in NumPy, put each comparison in brackets.
    """

    def __init__(self, test: native.Condition | tuple[Any, ...]) -> None:
        # A tuple is "&", "|" or "~", and the conditions that it applies to.
        self._test = test

    def __and__(self, other: Any) -> Condition:
        return Condition(("&", self, other))

    def __rand__(self, other: Any) -> Condition:
        return Condition(("&", other, self))

    def __or__(self, other: Any) -> Condition:
        return Condition(("|", self, other))

    def __ror__(self, other: Any) -> Condition:
        return Condition(("|", other, self))

    def __invert__(self) -> Condition:
        return Condition(("~", self))

    def __bool__(self) -> bool:
        raise TypeError(
            "it is decided when the graph runs: use `with g.if_(...)` or `g.while_(...)`, and "
            "`&`, `|` and `~` for `and`, `or` and `not`"
        )


class View:
    """Contiguous elements that steps can use: of a `Buffer`, a temporary or a slot.

    Indexing and slicing take parts along the first axis, with integers or a `Size`. Comparing a
    view of one element, with a number or with another such view, gives a `Condition`.
    """

    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(
        self, view: native.View, dtype: DType, shape: Shape, memory: Memory | None = None
    ) -> None:
        self._native, self._dtype, self._shape, self._memory = view, dtype, shape, memory
        self._slot: Slot | None = None

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "float32"."""
        return self._dtype.name

    @property
    def shape(self) -> Shape:
        """The length of each axis. The first can be a `Size`."""
        return self._shape

    @property
    def size(self) -> int | Size:
        """The number of elements."""
        size: int | Size = elements(self._shape)
        return size

    def __getitem__(self, index: int | Size | slice) -> View:
        if (
            not self._shape
            or isinstance(index, tuple)
            or getattr(index, "step", 1) not in (1, None)
        ):
            raise InputError(
                f"a view of shape {self._shape} cannot be indexed with {index!r}: views are "
                "contiguous, so take one index or one slice with no step, along the first axis"
            )
        rows, inner = self._shape[0], self._shape[1:]
        if isinstance(index, slice):
            start = 0 if index.start is None else _position(index.start, rows)
            stop = rows if index.stop is None else _position(index.stop, rows)
            shape = (stop - start, *inner)
        else:
            start = _position(index, rows)
            stop, shape = start + 1, inner
        known = [at for at in (0, start, stop, rows) if isinstance(at, int)]
        if known != sorted(known):
            raise InputError(f"{index!r} is out of bounds for a view of shape {self._shape}")
        start, stop = start * math.prod(inner), stop * math.prod(inner)
        part = self._native.slice(count(start, "an index"), count(stop, "an index"))
        return self._derive(part, self._dtype, shape, start)

    def __iter__(self) -> Iterator[View]:
        return (self[row] for row in range(self._shape[0]))

    def reshape(self, *shape: int | Size) -> View:
        """The same elements in another shape. The first axis can be -1, for what is left."""
        inner = shape_of(shape[1:])
        if shape and isinstance(shape[0], int) and shape[0] == -1 and isinstance(self.size, int):
            shape = (self.size // max(elements(inner), 1), *inner)
        if not isinstance(self.size, int) or elements(shape_of(shape)) != self.size:
            raise InputError(
                f"a view of shape {self._shape} cannot have the shape {shape}: both need the same "
                "fixed number of elements, so reshape before slicing with a parameter"
            )
        return self._derive(self._native, self._dtype, shape_of(shape), 0)

    def cast(self, dtype: Any) -> View:
        """The same bytes as another type. The result has one axis, unless the sizes are equal."""
        new = dtype_of(dtype)
        view, shape = self._native.cast(new.code), self._shape
        if new.itemsize != self._dtype.itemsize and isinstance(self.size, int):
            length, rest = divmod(self.size * self._dtype.itemsize, new.itemsize)
            if rest:
                raise InputError(f"{self!r} is not a whole number of {new.name} elements")
            shape = (length,)
        elif new.itemsize != self._dtype.itemsize:
            shape = (Size(view.size()),)
        return self._derive(view, new, shape, 0)

    def _derive(self, view: native.View, dtype: DType, shape: Shape, start: int | Size) -> View:
        part = View(view, dtype, shape, self._memory)
        part._slot = self._slot
        return part

    def _compare(self, how: str, bound: Any) -> Condition:
        dtype, other = self._dtype, bound._native if isinstance(bound, View) else None
        if other and bound.dtype != self.dtype:
            raise InputError(f"{self!r} cannot be compared with {bound!r}: give them one type")
        if dtype.is_half:
            bits = other or dtype.half_bits(bound)
            return Condition(self._native.compare_half(how, bits, self.dtype == "bfloat16"))
        dtype.require_scalar("an element that is compared")
        return Condition(self._native.compare(how, other or operand(bound, dtype)))

    def __eq__(self, bound: Any) -> Condition:  # type: ignore[override]
        return self._compare("==", bound)

    def __ne__(self, bound: Any) -> Condition:  # type: ignore[override]
        return self._compare("!=", bound)

    def __lt__(self, bound: float | Size | View) -> Condition:
        return self._compare("<", bound)

    def __le__(self, bound: float | Size | View) -> Condition:
        return self._compare("<=", bound)

    def __gt__(self, bound: float | Size | View) -> Condition:
        return self._compare(">", bound)

    def __ge__(self, bound: float | Size | View) -> Condition:
        return self._compare(">=", bound)

    def __bool__(self) -> bool:
        raise TypeError("a view has no truth value: use `with g.if_(...)`, or a buffer's `item()`")

    def __repr__(self) -> str:
        return f"<kerngraph.{type(self).__name__} {self.dtype}{list(self._shape)}>"

    def _array(self, data: bytearray) -> NDArray[Any]:
        """These bytes, as the elements that it has in this run."""
        array = np.frombuffer(data, self._dtype.numpy)
        return array.reshape(self._shape_for(len(data)))

    def _shape_for(self, nbytes: int) -> Shape:
        if not self._shape or isinstance(self._shape[0], int):
            return self._shape
        row = math.prod(self._shape[1:]) * self._dtype.itemsize
        return (nbytes // max(row, 1), *self._shape[1:])


class Buffer(View):
    """A view with a fixed address: from `Device.zeros`, `upload` or `view`, or a part of one.

    Its memory lives as long as anything uses it. `torch.as_tensor` and `cupy.asarray` take it with
    no copy.
    """

    _memory: Memory

    def __init__(self, memory: Memory, dtype: DType, shape: Shape) -> None:
        super().__init__(memory.buffer.view(dtype.code), dtype, shape, memory)
        self._offset = 0

    if TYPE_CHECKING:

        def __getitem__(self, index: int | Size | slice) -> Any: ...
        def reshape(self, *shape: int | Size) -> Buffer: ...
        def cast(self, dtype: Any) -> Buffer: ...

    def _derive(self, view: native.View, dtype: DType, shape: Shape, start: int | Size) -> View:
        if isinstance(start, Size) or isinstance(elements(shape), Size):
            return super()._derive(view, dtype, shape, start)
        part = Buffer(self._memory, dtype, shape)
        part._native, part._offset = view, self._offset + start * self._dtype.itemsize
        return part

    @property
    def nbytes(self) -> int:
        """Its length in bytes."""
        return int(math.prod(self._shape)) * self._dtype.itemsize

    @property
    def address(self) -> int:
        """The address of its first element."""
        return self._memory.buffer.extent()[0] + self._offset

    def numpy(self) -> NDArray[Any]:
        """Waits for the work that writes it, and returns a copy of its elements."""
        self._follow_frameworks()
        return self._array(self._memory.buffer.download(self._offset, self.nbytes))

    def item(self) -> Any:
        """Its one element, as a Python number."""
        return self.numpy().item()

    def upload(self, values: ArrayLike) -> None:
        """Replaces its elements, with NumPy's broadcasting, and waits for that."""
        require_writable(self)
        array = host_array(values, self._dtype)
        try:
            array = np.asarray(np.broadcast_to(array, self._shape), order="C")
        except ValueError:
            raise InputError(f"values of shape {array.shape} do not fit {self!r}") from None
        self._follow_frameworks()
        if abs(array.ctypes.data - self.address) < array.nbytes:
            # These are its own elements. An empty upload waits for the runs that write them.
            self._memory.buffer.upload(0, 1, 0)
            array = array.copy()
        self._memory.buffer.upload(self._offset, array.ctypes.data, array.nbytes)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._memory.device.is_reference:
            raise AttributeError("the reference device's memory is not on a GPU")
        # An empty upload waits for every run that uses the buffer.
        self._memory.buffer.upload(0, 1, 0)
        self._memory.lent = True
        return array_interface(self.address, self._shape, self._dtype, self._memory.read_only)

    def _follow_frameworks(self) -> None:
        if self._memory.lent:
            wait_for_frameworks(self._memory.device)


@dataclass(frozen=True, eq=False)
class Access:
    """What a step does to a view or an array: from `read`, `write` or `update`.

    For a captured step's argument, and in `uses=`, the target can also be a module, an optimizer, a
    cache or any nesting of containers. It then stands for all the arrays in that.
    """

    _target: Any
    _mode: str


def read(target: Any) -> Access:
    """The step reads this view or array, and does not change it."""
    return Access(target, "read")


def write(target: Any) -> Access:
    """The step writes this view or array, or a part of it. The rest keeps its contents."""
    return Access(target, "write")


def update(target: Any) -> Access:
    """The step reads this view or array, and writes it."""
    return Access(target, "update")


class Token:
    """Keeps the steps that have it in `uses=` in order, though they share no memory."""

    def __init__(self) -> None:
        self._native = native.Token()


def _position(index: Any, rows: Any) -> Any:
    if isinstance(index, Size):
        return index
    index = operator.index(index)
    return index if index >= 0 else rows - -index


def elements(shape: Shape) -> Any:
    inner = math.prod(shape[1:])
    return 1 if not shape else shape[0] if inner == 1 else shape[0] * inner


def shape_of(given: int | Size | Sequence[int | Size]) -> Shape:
    sides: Sequence[Any] = given if isinstance(given, Sequence) else (given,)
    if any(isinstance(side, Size) for side in sides[1:]):
        raise InputError("only the first axis can depend on a parameter: make that one the first")
    return tuple(side if isinstance(side, Size) else natural(side, "a length") for side in sides)


def require_writable(view: View) -> None:
    if view._memory and view._memory.read_only:
        raise InputError("the array is read-only, and would be written: pass a writable copy")
    if view._memory and view._memory.immutable:
        message = (
            "is written, though JAX takes it never to change: other arrays may share its memory, "
            "and JAX may go on showing its old values"
        )
        advice = "write to a buffer of `device.zeros`, and make a JAX array of that after the run"
        Site(f"jax.Array{list(view.shape)}", caller()).warn(Hazard(message, advice))


def host_array(values: ArrayLike, dtype: DType) -> NDArray[Any]:
    """The values as this type, unless that would change one by more than rounding a float."""
    given = np.asarray(values)
    if dtype.name != dtype.numpy.name and given.dtype != dtype.numpy:
        raise InputError(
            f"NumPy has no {dtype.name}: give its bits as {dtype.numpy}, or use a tensor"
        )
    if given.dtype == dtype.numpy:
        return given
    if given.dtype.kind in "biuf" or given.dtype.kind == dtype.numpy.kind:
        with np.errstate(invalid="ignore"):
            array = given.astype(dtype.numpy)
        if not dtype.is_integer or np.array_equal(array, given):
            return array
    raise InputError(
        f"these values of type {given.dtype} do not fit {dtype.name}: convert them first"
    )


def array_interface(address: int, shape: Shape, dtype: DType, read_only: bool) -> dict[str, Any]:
    data = (address if math.prod(shape) else 0, read_only)
    return {"version": 3, "data": data, "shape": shape, "typestr": dtype.numpy.str, "strides": None}
