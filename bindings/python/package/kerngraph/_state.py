"""The Python state that a function reaches, with a path such as `model.norm.weight` for each value.

A recording freezes that state. Comparing two snapshots shows what a call changes, and a `Guard`
shows what has changed since a recording.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import itertools
import operator
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._errors import PACKAGE
from ._ranges import Extent
from ._views import View

SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic, enum.Enum)
# Longer containers are data sets, of which only the length is watched.
_LONGEST = 10_000
# A snapshot has at most this many values, the nearest ones, and paths of about this length.
_MOST_PLACES, _LONGEST_PATH = 200_000, 200
# Host arrays up to this size are taken for numbers, such as a learning rate.
_SMALL_ARRAY = 64
_SEQUENCES = (list, tuple, collections.deque)
# The objects of these packages keep books that no step's result depends on.
_BOOKKEEPERS = tuple(
    f"{name}."
    for name in (
        "kerngraph _kerngraph torch._dynamo torch._inductor torch._ops torch.fx.graph torch.cuda "
        "triton cupy numba logging threading queue weakref multiprocessing concurrent asyncio "
        "_pytest"
    ).split()
)
_INSTALLED = sysconfig.get_path("stdlib"), PACKAGE
_NEVER_OWN = {"kerngraph", "torch", "cupy", "numpy", "triton", "numba", *sys.stdlib_module_names}
# `nn.Module` keeps what looks like its attributes in these dictionaries.
_MEMBERS = ("_modules", "_parameters", "_buffers")
_MISSING = object()


class Place(NamedTuple):
    """Where a value is kept: `get(holder, key)` reads it."""

    get: Callable[[Any, Any], Any]
    holder: Any
    key: Any
    value: Any

    def restore(self) -> None:
        """Puts the value back, if something else is there now."""
        with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
            if self.get(self.holder, self.key) is not self.value:
                (setattr if self.get is getattr else operator.setitem)(*self[1:])


class Change(NamedTuple):
    path: str
    old: Any
    new: Any

    def __str__(self) -> str:
        name = f"`{display(self.path)}`"
        if _is(self.old, SCALARS) and _is(self.new, SCALARS):
            return f"{name} (from {self.old!r:.30} to {self.new!r:.30})"
        return name


def display(path: str) -> str:
    """A path without the marks that tell equal names apart."""
    return re.sub("\0[0-9]+\0", "", path)


def _is(value: object, kinds: Any) -> bool:
    # `isinstance` would run the code of proxies and lazy modules.
    return issubclass(type(value), kinds)


def _class(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def is_tensor(value: object) -> bool:
    return _is(value, _class("torch", "Tensor"))


def is_array(value: object) -> bool:
    return _is(value, (np.ndarray, _class("torch", "Tensor"), _class("cupy", "ndarray")))


def _is_installed(namespace: Mapping[str, Any]) -> bool:
    """Whether a module is part of Python or of an installed package."""
    file = namespace.get("__file__")
    if namespace.get("__name__") in (None, "__main__"):
        return False
    return not isinstance(file, str) or file.startswith(_INSTALLED) or "-packages" in file


def names_in(code: types.CodeType) -> Iterator[str]:
    """The global and attribute names that the code and the functions inside it use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def host_contents(array: Any) -> Any:
    """The values of a small array in pageable host memory, which recorded kernels cannot follow."""
    if _is(array, np.ndarray):
        small = array.size <= _SMALL_ARRAY and not array.dtype.hasobject
        return array.tobytes() if small else None
    if type(array) is _class("torch", "Tensor") and array.is_cpu and has_address(array):
        if array.numel() <= _SMALL_ARRAY and not array.is_pinned():
            return repr(array.tolist())
    return None


def _same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    return type(old) is type(new) and _is(old, SCALARS) and repr(old) == repr(new)


class Snapshot:
    """Every value that can be reached from `roots`, under the shortest path to it.

    It follows closures, containers and attributes, and the globals and class attributes of the
    user's own code. With `names` it follows only the attributes that are among them. It stops
    at the first value for which `until` holds.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        names: Collection[str] | None = None,
        with_contents: bool = True,
        until: Callable[[Any], bool] | None = None,
    ) -> None:
        self.places: dict[str, Place] = {}
        self.lengths: dict[str, tuple[Any, int]] = {}
        self.contents: dict[str, tuple[Any, Any]] = {}
        self._names, self._pending = names, collections.deque(roots.items())
        self._repeats: collections.Counter[str] = collections.Counter()
        self._own_package: str | None = None
        seen: dict[int, object] = {}
        for name, value in roots.items():
            self.places[name] = Place(operator.getitem, roots, name, value)
        while self._pending and len(self.places) < _MOST_PLACES:
            path, value = self._pending.popleft()
            if until and until(value):
                break
            if id(value) not in seen:
                seen[id(value)] = value
                self._visit(path, value)
                if with_contents and (contents := host_contents(value)) is not None:
                    self.contents[path] = value, contents

    def values(self) -> Iterator[tuple[str, Any]]:
        return ((path, place.value) for path, place in self.places.items())

    def changes_to(self, later: Snapshot) -> list[Change]:
        """The numbers, lengths and arrays that differ. Other objects count by what they hold."""
        changes = []
        for path in dict.fromkeys([*self.places, *later.places]):
            old, new = (
                it.places[path].value if path in it.places else _MISSING for it in (self, later)
            )
            leaf = any(_is(it, SCALARS) or is_array(it) for it in (old, new))
            if leaf and not _same(old, new):
                changes.append(Change(path, old, new))
        for path, (_, length) in self.lengths.items():
            if (now := later.lengths.get(path, (None, length))[1]) != length:
                changes.append(Change(f"len({path})", length, now))
        for path, (array, contents) in self.contents.items():
            if later.contents.get(path, (None, contents))[1] != contents:
                changes.append(Change(path, array, array))
        return changes

    def _add(self, path: str, get: Any, holder: Any, key: Any, value: Any) -> None:
        if len(path) > _LONGEST_PATH:
            path = "…" + display(path)[-_LONGEST_PATH // 2 :]
        if path in self.places:
            self._repeats[path] += 1
            path += f"\0{self._repeats[path]}\0"
        self.places[path] = Place(get, holder, key, value)
        if not _is(value, SCALARS):
            self._pending.append((path, value))

    def _attributes(self, path: str, get: Any, holder: Any, members: Mapping[str, Any]) -> None:
        for name, value in list(members.items()):
            if self._names is None or name in self._names or name in _MEMBERS:
                self._add(f"{path}.{name}", get, holder, name, value)

    def _visit(self, path: str, value: Any) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._add("self", getattr, value, "__self__", value.__self__)
            self._pending.append((path, value.__func__))
        elif kind is types.BuiltinMethodType:
            self._add("self", getattr, value, "__self__", value.__self__)
        elif _is(value, (staticmethod, classmethod, property)):
            self._pending.append((path, value.fget if _is(value, property) else value.__func__))
        elif _is(value, functools.partial):
            for name in ("func", "args", "keywords"):
                self._add(f"{path}.{name}", getattr, value, name, getattr(value, name))
        elif is_tensor(value):
            if value.requires_grad and value.is_leaf:
                self._add(f"{path}.grad", getattr, value, "grad", value.grad)
        elif _is(value, type):
            self._visit_class(value)
        elif not (is_array(value) or _is(value, (types.ModuleType, View))):
            self._visit_container(path, value)
            keeps_books = f"{kind.__module__}.".startswith(_BOOKKEEPERS)
            if not keeps_books or _is(value, _class("torch.nn", "Module")):
                self._visit_instance(path, value)

    def _is_own(self, namespace: Mapping[str, Any]) -> bool:
        """Whether a module is the user's: not installed, or in the first function's package."""
        package = str(namespace.get("__name__")).partition(".")[0]
        return package == self._own_package or not _is_installed(namespace)

    def _visit_function(self, function: Any) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                self._add(name, getattr, cell, "cell_contents", cell.cell_contents)
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        if self._own_package is None and package not in _NEVER_OWN:
            self._own_package = package
        if not self._is_own(function.__globals__):
            return
        given = function.__defaults__ or ()
        names = code.co_varnames[: code.co_argcount][::-1]
        for back, name in enumerate(names[: len(given)], 1):
            self._add(name, operator.getitem, given, -back, given[-back])
        for name, value in (function.__kwdefaults__ or {}).items():
            self._add(name, dict.get, function.__kwdefaults__, name, value)
        used = list(dict.fromkeys(names_in(code)))
        scopes = [("", function.__globals__)]
        for prefix, scope in scopes:
            for name in used:
                value = scope.get(name, _MISSING)
                if _is(value, types.ModuleType):
                    if not prefix and self._is_own(vars(value)):
                        scopes.append((f"{name}.", vars(value)))
                elif value is not _MISSING and (self._names is None or name in self._names):
                    known = self.places.get(prefix + name)
                    if known is None or known.holder is not scope:
                        self._add(prefix + name, dict.get, scope, name, value)

    def _visit_class(self, kind: type) -> None:
        module = sys.modules.get(kind.__module__)
        if _is(module, types.ModuleType) and self._is_own(vars(module)):
            for name, value in list(vars(kind).items()):
                if _is(value, (types.FunctionType, staticmethod, classmethod, property)):
                    self._pending.append((name, value))
                elif not name.startswith("_") and not hasattr(type(value), "__get__"):
                    self._attributes(kind.__name__, getattr, kind, {name: value})
            self._pending.extend((base.__name__, base) for base in kind.__bases__)

    def _visit_container(self, path: str, container: Any) -> None:
        if not _is(container, (dict, set, *_SEQUENCES)):
            return
        if not _is(container, tuple):
            self.lengths[path] = container, len(container)
        if len(container) > _LONGEST or _is(container, set):
            return
        if not _is(container, dict):
            for at, value in enumerate(list(container)):
                self._add(f"{path}[{at}]", operator.getitem, container, at, value)
            return
        owner, _, name = path.rpartition(".")
        for at, (key, value) in enumerate(list(dict.items(container))):
            label = repr(key) if _is(key, SCALARS) else at
            member = f"{owner}.{key}" if name in _MEMBERS else f"{path}[{label}]"
            self._add(member, dict.get, container, key, value)

    def _visit_instance(self, path: str, instance: Any) -> None:
        kind = type(instance)
        with contextlib.suppress(AttributeError):
            members = object.__getattribute__(instance, "__dict__")
            if _is(members, dict):
                self._attributes(path, dict.get, members, members)
        for base in kind.__mro__:
            if "__slots__" in vars(base):
                for name, member in vars(base).items():
                    if _is(member, types.MemberDescriptorType) and hasattr(instance, name):
                        self._attributes(path, getattr, instance, {name: getattr(instance, name)})
        self._pending.append((kind.__name__, kind))


class Guard:
    """Tells whether some places still hold what they held in a snapshot.

    When nothing has changed, the check runs no Python code for each place.
    """

    def __init__(self, snapshot: Snapshot, watches: Callable[[str, Any, Any], bool]) -> None:
        """`watches` gets a path, the holder of what is there, and the value."""
        self._places = {
            path: place
            for path, place in snapshot.places.items()
            if watches(path, place.holder, place.value)
        }
        self._lengths = {
            path: entry for path, entry in snapshot.lengths.items() if watches(path, entry[0], 0)
        }
        self._contents = {
            path: entry for path, entry in snapshot.contents.items() if path in self._places
        }
        # A tensor keeps its identity when `Module.to` moves it, and when it is frozen.
        tensors = {path: it.value for path, it in self._places.items() if is_tensor(it.value)}
        self._addresses = {
            path: (it, it.data_ptr()) for path, it in tensors.items() if has_address(it)
        }
        self._trainable = {path: (it, it.requires_grad) for path, it in tensors.items()}
        self._index()

    def _index(self) -> None:
        groups = collections.defaultdict(list)
        for place in self._places.values():
            groups[place.get].append(place[1:])
        self._groups: list[Any] = [(get, *zip(*rows, strict=True)) for get, rows in groups.items()]
        self._measures = [
            (measure, [value for value, _ in table.values()], [it for _, it in table.values()])
            for measure, table in self._tables()
        ]

    def _tables(self) -> list[tuple[Callable[[Any], Any], dict[str, Any]]]:
        return [
            (len, self._lengths),
            (host_contents, self._contents),
            (operator.methodcaller("data_ptr"), self._addresses),
            (operator.attrgetter("requires_grad"), self._trainable),
        ]

    def _holds(self) -> bool:
        try:
            return all(
                all(map(operator.is_, map(get, holders, keys), values))
                for get, holders, keys, values in self._groups
            ) and all(list(map(how, values)) == known for how, values, known in self._measures)
        except (LookupError, AttributeError, ValueError):
            return False

    def take_changes(self) -> list[Change]:
        """What has changed. Those places are not watched from now on."""
        if self._holds():
            return []
        changes = []
        for path, place in list(self._places.items()):
            try:
                now = place.get(place.holder, place.key)
            except (LookupError, AttributeError, ValueError):
                now = _MISSING
            if _same(place.value, now):
                self._places[path] = place._replace(value=now)
            else:
                changes.append(Change(path, self._places.pop(path).value, now))
        for measure, table in self._tables():
            for path, (value, known) in list(table.items()):
                if (now := measure(value)) != known:
                    del table[path]
                    length = Change(f"len({path})", known, now)
                    changes.append(length if measure is len else Change(path, value, value))
        self._index()
        return changes


def extent_of(array: Any) -> Extent:
    """From the first byte of a tensor or array to its last."""
    if is_tensor(array):
        start, itemsize = array.data_ptr(), array.element_size()
        strides = [step * itemsize for step in array.stride()]
    else:
        start = array.ctypes.data if _is(array, np.ndarray) else array.data.ptr
        itemsize, strides = array.itemsize, array.strides
    if 0 in array.shape:
        return start, 0
    reaches = [(n - 1) * step for n, step in zip(array.shape, strides, strict=True)]
    return start + sum(min(it, 0) for it in reaches), sum(map(abs, reaches)) + itemsize


def has_address(tensor: Any) -> bool:
    """Whether a tensor is an ordinary one, with one storage of its own."""
    torch = sys.modules["torch"]
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_nested or torch.nn.parameter.is_lazy(tensor))
    )


def listed(items: Iterable[object], most: int = 3) -> str:
    """The first few of them, for a message."""
    words = list(dict.fromkeys(map(str, items)))
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(itertools.islice(words, most)) + more


@contextlib.contextmanager
def noting_names(names: set[str]) -> Iterator[bool]:
    """Adds each attribute name that the code which runs in the block may use.

    It yields whether it can: a profiler that is already running is left alone.
    """
    if sys.getprofile() is not None:
        yield False
        return
    codes: set[types.CodeType] = set()
    sys.setprofile(lambda frame, event, argument: codes.add(frame.f_code))
    try:
        yield True
    finally:
        sys.setprofile(None)
        for code in codes:
            if not code.co_filename.startswith(PACKAGE):
                names.update(code.co_names)
                for constant in code.co_consts:
                    parts = constant if isinstance(constant, tuple) else (constant,)
                    names.update(part for part in parts if isinstance(part, str))
